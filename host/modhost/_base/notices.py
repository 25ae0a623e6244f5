"""Notices as people read them."""

from modhost._base.records import Notice
from modhost._base.text import printable


def describe_notice(notice: Notice) -> list[str]:
    """Lines that are safe to print. Only the first starts at the margin, so that what a mod wrote
    cannot pass for a line of the host's."""
    about = f" in {notice.details['event']}" if notice.kind == "failure" else ""
    text, traceback = notice.text, notice.details.get("traceback", "")
    if notice.details.get("level") == "unhandled":
        text, _, traceback = text.partition("\n")
    return [printable(f"[{notice.mod}] {notice.kind}{about}: {text}"), *quoted(traceback)]


def quoted(traceback: str) -> list[str]:
    return [f"  | {printable(line)}" for line in traceback.split("\n")] if traceback else []
