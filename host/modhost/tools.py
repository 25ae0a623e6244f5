"""What an adapter needs beside `Session.call_tool`. Those in `modhost.integrations` use no more."""

from modhost._base.raised import TOOL_EVENTS as EVENTS
from modhost._base.records import Registration
from modhost._tools.calls import input_schema
from modhost._tools.growth import outgrows
from modhost._tools.offers import Tool
from modhost._tools.schemas.names import folded
from modhost._tools.text import as_text
from modhost._tools.views import Shown

__all__ = [
    "EVENTS",
    "Registration",
    "Shown",
    "Tool",
    "as_text",
    "folded",
    "input_schema",
    "outgrows",
]
