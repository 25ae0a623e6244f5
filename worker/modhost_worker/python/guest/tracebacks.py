"""A mod's exception with its causes, as Python prints it, less the frames of the guest itself."""

from traceback import FrameSummary, StackSummary, TracebackException

from .files import Files

_GUEST_FOLDERS = "/python/_guest/", "/0/_guest/", "/python/modhost_abi/", "<frozen importlib"
_MOST_CHARACTERS = 12_000
_END_FRAMES = 25  # Kept from each end of a longer stack.
_LINE_CHARACTERS = 200


def format_traceback(files: Files, error: BaseException) -> str:
    try:
        whole = TracebackException.from_exception(error, lookup_lines=False, compact=True)
        parts = [whole]
        for part in parts:
            part.stack = _own_frames(files, part.stack)
            parts += filter(None, (part.__cause__, part.__context__, *(part.exceptions or ())))
        text = "".join(whole.format()).rstrip()
    except Exception:  # Such as a lack of memory. The failure itself must still be reported.
        return ""
    if len(text) <= _MOST_CHARACTERS:
        return text
    return f"{text[: _MOST_CHARACTERS // 2]}\n  ...\n{text[-_MOST_CHARACTERS // 2 :]}"


def _own_frames(files: Files, stack: StackSummary) -> StackSummary:
    frames = [frame for frame in stack if not frame.filename.startswith(_GUEST_FOLDERS)]
    del frames[_END_FRAMES:-_END_FRAMES]
    lines = {path: _lines(files, path) for path in {frame.filename for frame in frames}}
    # Without columns, formatting does not parse each line to underline a part of it.
    return StackSummary.from_list(
        [
            FrameSummary(each.filename, each.lineno, each.name, line=_line(lines, each))
            for each in frames
        ]
    )


def _lines(files: Files, path: str) -> list[bytes]:
    return files.read(path).splitlines() if path in files else []


def _line(lines: dict[str, list[bytes]], frame: FrameSummary) -> str:
    found = lines[frame.filename][(frame.lineno or 0) - 1 : frame.lineno]
    return b"".join(found).strip()[:_LINE_CHARACTERS].decode("utf-8-sig", "ignore")
