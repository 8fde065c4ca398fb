"""Finding presets, and laying a source's own settings over one."""

import functools
from pathlib import Path
from typing import Any

from oncehook.notation.tables import Mistake, path_from, read_toml, setting_name, suggest

_FOLDER = Path(__file__).with_name("presets")
_DEEPEST = 8
# Setting one of a group means "here, and not where the preset says".
_RIVALS = (
    {"header", "query", "field"},
    {"timestamp_header", "timestamp_prefix", "timestamp_field"},
    {"signs", "recipe"},
    {"body", "recipe"},
    {"secret", "jwks_url"},
)
_FREE_FORM = {"require", "when", "claims", "values", "headers", "needs", "header_aliases", "companions"}
_read_built_in = functools.cache(read_toml)  # a user's preset may change between reloads


@functools.cache
def preset_names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.toml"))


def with_preset(own: dict[str, Any], folder: Path, depth: int = 0) -> dict[str, Any]:
    """A source's settings, with what its preset (and that one's preset) says beneath them."""
    name = own.get("preset")
    if name is None:
        return own
    if not isinstance(name, str):
        raise Mistake("this needs a preset's name, or the path of a .toml file", place="preset")
    if depth == _DEEPEST:
        raise Mistake("these presets build on each other in a circle", "Remove one of their preset lines.", "preset")
    file = _file(name.strip(), folder)
    read = _read_built_in if file.parent == _FOLDER else read_toml
    try:
        preset = {setting_name(key): value for key, value in read(file).items()}
    except Mistake as mistake:
        raise mistake.under("preset") from None
    return _merge(with_preset(preset, file.parent, depth + 1), own)


def _file(name: str, folder: Path) -> Path:
    if name.lower().endswith(".toml"):
        return path_from(folder, name)
    known = name.lower().replace("_", "-")
    if known not in preset_names():
        close = suggest(known, preset_names())
        fix = close if close.startswith("Did") else "See: oncehook presets list"
        raise Mistake(f'there is no preset "{name}"', fix, "preset")
    return _FOLDER / f"{known}.toml"


def _merge(base: dict[str, Any], own: dict[str, Any], free_form: bool = False) -> dict[str, Any]:
    merged = dict(base)
    if not free_form:
        own = {setting_name(key): value for key, value in own.items()}
        merged = {setting_name(key): value for key, value in base.items()}
        for group in _RIVALS:
            if any(own.get(name) for name in group):
                merged = {name: value for name, value in merged.items() if name in own or name not in group}
    for name, value in own.items():
        below = merged.get(name)
        if value is False and below is not None and not isinstance(below, bool) and not free_form:
            del merged[name]
        elif isinstance(value, dict) and isinstance(below, dict) and name not in ("secret", "password"):
            merged[name] = _merge(below, value, free_form or name in _FREE_FORM)
        elif name == "signature" and isinstance(value, dict) and isinstance(below, list):
            merged[name] = [_merge(each, value) if isinstance(each, dict) else each for each in below]
        else:
            merged[name] = value
    return merged
