"""A tool may quote its output in progress and log notifications, which mods do not see."""

from collections.abc import Mapping
from typing import Any

from modhost.integrations._mcp.messages import Json

_PROGRESS, _LOG = "notifications/progress", "notifications/message"
WITH_TEXT = (_PROGRESS, _LOG)


def without_text(method: str, params: Mapping[str, Any]) -> Json:
    """The client still learns how far a call is, and that the server has logged something."""
    if method == _LOG:
        return {"level": params.get("level"), "data": "[withheld by modhost]"}
    return {name: params[name] for name in ("progressToken", "progress", "total") if name in params}
