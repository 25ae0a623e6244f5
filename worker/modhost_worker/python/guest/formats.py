"""`strftime` as on Linux and macOS. WASI's gives no text at all if one directive is new to it."""

import re
import time
from functools import wraps
from typing import Any

_DIRECTIVE = re.compile(r"%([-_0^]*)(\+?\d*[EO]?)(.?)", re.DOTALL)
_KNOWN = frozenset("aAbBcCdDeFgGhHIjmMnprRsStTuUVwWxXyYzZ%")
_SPACE_PADDED = {"k": "H", "l": "I"}


def mend_strftime() -> None:
    """`datetime` looks the function up each time, so it is mended too."""
    native = time.strftime

    @wraps(native)
    def strftime(format: str, /, *when: Any) -> str:
        def spelled(found: re.Match[str]) -> str:
            flags, width, letter = found.groups()
            padding = flags.replace("^", "")[-1:]
            if letter == "P":
                return native("%p", *when).lower()
            if letter in _SPACE_PADDED:
                return f"%{padding or '_'}{width}{_SPACE_PADDED[letter]}"
            if letter not in _KNOWN:
                return found[0].replace("%", "%%")
            directive = f"%{padding}{width}{letter}"
            if "^" in flags:
                return native(directive, *when).upper().replace("%", "%%")
            return directive

        return native(_DIRECTIVE.sub(spelled, format), *when)

    vars(time)["strftime"] = strftime
