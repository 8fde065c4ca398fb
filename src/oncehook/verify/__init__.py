"""Verification: a request goes in, and its events or a reason come out.

`oncehook.verify` is both this package and the library's function, so calling the package calls the function.
"""

import sys
from types import ModuleType

from oncehook.verify import library
from oncehook.verify.catalog import preset_names
from oncehook.verify.describe import PresetInfo, preset_info
from oncehook.verify.diagnosis import Finding, explain
from oncehook.verify.fetching import FetchNeeded
from oncehook.verify.incoming import Costly
from oncehook.verify.sender import Sender
from oncehook.verify.signing import can_send_to, sign_for
from oncehook.verify.verifier import Verdict, Verifier

__all__ = [
    "Costly",
    "FetchNeeded",
    "Finding",
    "PresetInfo",
    "Sender",
    "Verdict",
    "Verifier",
    "can_send_to",
    "explain",
    "preset_info",
    "preset_names",
    "sign_for",
]


class _CallablePackage(ModuleType):
    # Python binds a subpackage to its parent's attribute on import, which would overwrite a plain function there.
    __call__ = staticmethod(library.verify)
    __wrapped__ = staticmethod(library.verify)  # for inspect.signature


sys.modules[__name__].__class__ = _CallablePackage
