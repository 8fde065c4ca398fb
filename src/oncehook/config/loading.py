"""From a file to a checked config."""

import io
import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oncehook.config.destination import require_extra
from oncehook.config.server import Server
from oncehook.config.settings import Settings
from oncehook.model import Problem
from oncehook.notation.secrets import Scrubber
from oncehook.notation.tables import Mistake, Reading, read_table, read_text, read_toml, setting_name
from oncehook.verify import Verifier

DEFAULT_PATH = Path("oncehook.toml")


def command_line(words: str, config: Path) -> str:
    """A command for a person to copy, which works in the folder and shell that this process was started from."""
    program = "oncehook" if shutil.which("oncehook") or Path(sys.argv[0]).name != "oncehook" else sys.argv[0]
    usual = Path(os.environ.get("ONCEHOOK_CONFIG", DEFAULT_PATH))
    return f"{program} {words}" + ("" if config == usual else f" --config {shlex.quote(str(config))}")


class ConfigError(Problem):
    def __init__(self, path: Path, mistakes: list[Mistake]) -> None:
        lines = list(dict.fromkeys(map(str, mistakes)))
        count = "1 mistake" if len(lines) == 1 else f"{len(lines)} mistakes"
        super().__init__("\n  ".join([f"{path} has {count}:", *lines]))
        self.mistakes = mistakes


@dataclass(frozen=True)
class Config:
    """Settings with their secrets fetched and their verifiers built: all that a gateway needs."""

    path: Path
    settings: Settings
    verifiers: dict[str, Verifier]
    scrubber: Scrubber
    destination_tables: dict[str, Any]  # as the file has them

    def command(self, words: str) -> str:
        return command_line(words, self.path)


def load(path: Path) -> Config:
    reading = start_reading(path)
    tables = _read_tables(path)
    settings = _read_settings(tables, reading)
    secrets = fetch_secrets(reading)
    verifiers: dict[str, Verifier] = {}
    if settings:
        _check_store(settings.server, reading)
        for name, destination in settings.destinations.items():
            secrets += destination.inline_credentials()
            found = [each.under(f"destinations.{name}") for each in destination.mistakes_outside()]
            reading.mistakes += [each for each in found if not reading.faulty(each.place)]
        for name, source in settings.sources.items():
            if not reading.faulty(f"sources.{name}"):
                try:
                    verifiers[name] = Verifier(source)
                    secrets += verifiers[name].secrets
                except Mistake as mistake:
                    reading.mistakes.append(mistake.under(f"sources.{name}"))
    if reading.mistakes or not settings:
        raise ConfigError(path, reading.mistakes)
    return Config(path, settings, verifiers, Scrubber(secrets), tables.get("destinations", {}))


def load_settings(path: Path) -> Settings:
    """The file alone, for commands that need no secret."""
    reading = start_reading(path)
    settings = _read_settings(_read_tables(path), reading)
    if reading.mistakes or not settings:
        raise ConfigError(path, reading.mistakes)
    return settings


def load_server(path: Path) -> Server:
    """[server] alone, so that the store can be looked into while the rest of the file is being mended."""
    reading = start_reading(path)
    server = read_table(Server, _read_tables(path).get("server", {}), reading, "server")
    if reading.mistakes or not server:
        raise ConfigError(path, reading.mistakes)
    return server


def environment(folder: Path) -> dict[str, str]:
    """The process's variables, over those of the .env file in a folder."""
    file = folder / ".env"
    if not file.is_file():
        return dict(os.environ)
    from dotenv.parser import parse_stream

    lines = list(parse_stream(io.StringIO(read_text(file))))
    if broken := next((each.original for each in lines if each.error), None):  # skipped, an old value would stand
        number = broken.line + broken.string.count("\n", 0, len(broken.string) - len(broken.string.lstrip()))
        raise Mistake(f"line {number} of {file} cannot be read", "Write NAME=value, and close any quote.")
    return {**{each.key: each.value for each in lines if each.key and each.value is not None}, **os.environ}


def save_variable(folder: Path, name: str, value: str) -> None:
    """Add a line to the .env file in a folder. A new file can be read by its owner alone."""
    with open(folder / ".env", "a+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
        out.seek(0)
        earlier = out.read()
        out.write(b"\n" * (earlier[-1:] not in (b"", b"\n")) + f"{name}={value}\n".encode())


def start_reading(path: Path) -> Reading:
    if not path.exists():
        raise Problem(f"There is no config file {path}. Write one with `oncehook init`, or name yours with --config.")
    folder = path.absolute().parent
    return Reading(folder, environment(folder))


def _read_tables(path: Path) -> dict[str, Any]:
    """[Sources.a] and [sources.b] are one section."""
    sections: dict[str, Any] = {}
    for name, table in read_toml(path).items():
        earlier = sections.setdefault(setting_name(name), table)
        if earlier is not table:
            if not (isinstance(earlier, dict) and isinstance(table, dict) and earlier.keys().isdisjoint(table)):
                raise ConfigError(path, [Mistake("this is set twice, in different letter case", "Keep one.", name)])
            earlier.update(table)
    return sections


def _read_settings(tables: dict[str, Any], reading: Reading) -> Settings | None:
    settings = read_table(Settings, tables, reading)
    if settings:
        reading.mistakes += list(settings.mistakes_between(reading))
    return settings


def fetch_secrets(reading: Reading) -> list[str]:
    secrets = []
    for place, value in reading.values:
        try:
            secrets += value.secrets()
        except Mistake as mistake:
            reading.mistakes.append(mistake.under(place))
    return secrets


def _check_store(server: Server, reading: Reading) -> None:
    try:
        if not reading.faulty("server.store") and isinstance(server.store.database(), str):
            require_extra("asyncpg", "postgres")
    except Mistake as mistake:
        reading.mistakes.append(mistake.under("server.store"))
