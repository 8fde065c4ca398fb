"""Secrets: where they come from, and keeping them out of everything that is shown or stored."""

import json
import re
import shlex
import subprocess
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self
from urllib.parse import quote

from oncehook.notation.tables import Mistake, Reading, Value, path_from, read_text, setting_name

MASK = "[secret]"
_COMMAND_SECONDS = 30
_SHORTEST_MASKED = 4  # anything shorter would match ordinary text, and the masks would give it away
_UNEXPANDED = re.compile(r"\$\{(\w+)\}|=?\{\{ *\$?env\.(\w+) *\}\}")
_USUAL_VARIABLE = re.compile("[A-Z][A-Z0-9_]{0,59}|[a-z_]+")


class Secret(Value):
    """Text that is fetched when first needed and never printed."""

    json_schema: ClassVar[dict[str, Any]] = {
        "type": ["string", "object"],
        "properties": {"env": {"type": "string"}, "file": {"type": "string"}, "command": {"type": ["string", "array"]}},
        "additionalProperties": False,
    }

    def __init__(self, fetch: Callable[[], str], origin: str) -> None:
        self._fetch = fetch
        self._value: str | None = None
        self.origin = origin

    @classmethod
    def of(cls, value: str) -> Self:
        return cls(lambda: value, "the secret")

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        if isinstance(raw, str):
            # Taken as it stands, it would be a secret that anyone can guess.
            if named := _UNEXPANDED.fullmatch(raw.strip()):
                raise Mistake("variables are not expanded in text", f'Write {{ env = "{named[1] or named[2]}" }}.')
            return cls.of(raw)
        match [(setting_name(key), value) for key, value in raw.items()] if isinstance(raw, dict) else None:
            case [("env", str(name))]:
                return cls(lambda: _from_env(name.strip(), reading), f"the variable {name.strip()}")
            case [("file", str(name))]:
                path = path_from(reading.folder, name)
                return cls(lambda: read_text(path).strip(), f"the file {path}")
            case [("command", str() | list() as command)] if command:
                return cls(lambda: _from_command(command, reading), "the command's output")
        fix = 'Write { env = "NAME" }, { file = "path" }, { command = "..." } or text in quotes.'
        raise Mistake("this is neither text nor the place of a secret", fix)

    @property
    def inline(self) -> bool:
        """Whether it is written out in the config file."""
        return self.origin == "the secret"

    def reveal(self) -> str:
        """The text itself. Raises Mistake if it cannot be had or is empty."""
        if self._value is None:
            value = self._fetch()
            if not value.strip():
                raise Mistake(f"{self.origin} is empty", "Put the secret there.")
            self._value = value
        return self._value

    def secrets(self) -> list[str]:
        return [self.reveal()]

    def __repr__(self) -> str:
        return MASK

    def __reduce__(self) -> tuple[Callable[[str], "Secret"], tuple[str]]:
        # Worker processes get the value, so that a command is not run again.
        return Secret.of, (self.reveal(),)


def _from_env(name: str, reading: Reading) -> str:
    if name not in reading.env:
        if not _USUAL_VARIABLE.fullmatch(name):  # it may be the secret itself
            raise Mistake("no variable of this name is set", "env takes a variable's name, not its value.")
        raise Mistake(f"{name} is not set", f"Export it, or add the line {name}=... to {reading.folder / '.env'}.")
    return reading.env[name].strip()  # Docker and shells keep the CR of a file saved on Windows


def _from_command(command: str | list[Any], reading: Reading) -> str:
    try:
        words = shlex.split(command) if isinstance(command, str) else [str(word) for word in command]
        done = subprocess.run(
            words, cwd=reading.folder, env=reading.env, stdin=subprocess.DEVNULL, capture_output=True,
            encoding="utf-8-sig", timeout=_COMMAND_SECONDS, check=True,
        )  # fmt: skip
    except subprocess.CalledProcessError as error:
        raise Mistake(f"the command exited with {error.returncode}", "Run it by hand to see why.") from None
    except subprocess.TimeoutExpired:
        raise Mistake(f"the command took over {_COMMAND_SECONDS} s", "It must not wait for input.") from None
    except OSError as error:
        raise Mistake(f"the command cannot be run: {error.strerror}", "Check the program's name.") from None
    except (ValueError, IndexError):
        raise Mistake("the command is malformed, or its output is not UTF-8 text", "Check its quotes.") from None
    return done.stdout.strip()


class Scrubber:
    """Masks known secrets, as they are and as JSON and URLs spell them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = list(secrets)
        spellings = {
            spelling.encode("utf-8", "replace")
            for secret in map(str.strip, self._secrets)
            for spelling in (secret, json.dumps(secret)[1:-1], quote(secret, safe="", errors="replace"))
            if len(secret) >= _SHORTEST_MASKED
        }
        self._spellings = sorted(spellings, key=len, reverse=True)
        self.longest = len(self._spellings[0]) if spellings else 0

    def plus(self, secrets: Iterable[str]) -> "Scrubber":
        return Scrubber([*self._secrets, *secrets])

    def data(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, MASK.encode())
        return data

    def text(self, text: str) -> str:
        return self.data(text.encode("utf-8", "backslashreplace")).decode()
