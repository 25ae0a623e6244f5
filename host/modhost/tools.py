"""What an adapter needs beside `Session.call_tool`. Those in `modhost.integrations` use no more."""

from modhost._base.raised import TOOL_EVENTS as EVENTS
from modhost._base.records import Registration
from modhost._tools.calls import input_schema
from modhost._tools.offers import Tool
from modhost._tools.schemas.names import folded
from modhost._tools.text import as_text
from modhost._tools.views import Shown
from modhost_abi.events.shapes import MAX_ENTRIES

# A framework makes an object of each block, so give it as text a list that grew by more.
MOST_BLOCKS = MAX_ENTRIES

__all__ = [
    "EVENTS",
    "MOST_BLOCKS",
    "Registration",
    "Shown",
    "Tool",
    "as_text",
    "folded",
    "input_schema",
]
