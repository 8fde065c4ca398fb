"""A user's own verifier function."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Self

from oncehook.model import Rejected, Request
from oncehook.notation.names import module_and_function
from oncehook.notation.secrets import MASK
from oncehook.notation.tables import Mistake, Reading, Value
from oncehook.verify.incoming import Incoming


class FunctionName(Value):
    """Written "module:function", where the module is a file beside the config or is installed."""

    def __init__(self, module: str, name: str, folder: Path) -> None:
        self.module, self.name, self.folder = module, name, folder

    @classmethod
    def read(cls, raw: object, reading: Reading) -> Self:
        return cls(*module_and_function(raw), reading.folder)

    def load(self) -> Callable[[Request, str, float], object]:
        file = self.folder / f"{self.module.replace('.', '/')}.py"
        spec = importlib.util.spec_from_file_location(f"_verifier_{self.module}", file) if file.is_file() else None
        try:
            if spec and spec.loader:
                module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)
            else:
                module = importlib.import_module(self.module)
        except Exception as error:
            what = f"{self.module} cannot be imported: {type(error).__name__}: {error}"
            raise Mistake(what, f"Check {file}.", "verifier") from None
        function: Callable[[Request, str, float], object] | None = getattr(module, self.name, None)
        if not callable(function):
            raise Mistake(f"{self.module} has no function {self.name}", "Check the name.", "verifier")
        return function

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"


class FunctionCheck:
    """Passes a request only when the function returns True, so that a forgotten `return` lets nobody in."""

    def __init__(self, name: FunctionName, secrets: list[str]) -> None:
        self._name, self._function, self._secrets = name, name.load(), secrets or [""]

    def check(self, incoming: Incoming, now: float) -> None:
        refusal = Rejected(f"{self._name} did not return True")
        for secret in self._secrets:
            try:
                if self._function(incoming.request, secret, now) is True:
                    return
            except Rejected as error:
                reason = str(error).replace(secret, MASK) if secret else str(error)
                refusal = Rejected(reason, message=error.message, status=error.status)
            except Exception as error:
                # Its text could quote the secret or the right signature.
                refusal = Rejected(f"{self._name} raised {type(error).__name__}")
        raise refusal
