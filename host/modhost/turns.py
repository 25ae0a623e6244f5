"""The types of `Session.turn`, which puts mods on an agent's whole loop."""

from modhost._base.raised import TURN_EVENTS as EVENTS
from modhost._turns.reply import Block, Reply
from modhost._turns.turn import PromptDropped, Turn

__all__ = ["EVENTS", "Block", "PromptDropped", "Reply", "Turn"]
