"""Test mods from plain synchronous code, through a real sandbox.

Under pytest, ask for the `modkit` fixture. Elsewhere: `with Lab() as lab, lab.kit() as kit`.
"""

from modhost.testing._clock import Clock
from modhost.testing._drawing import Drawing
from modhost.testing._kit import Kit
from modhost.testing._lab import Lab

__all__ = ["Clock", "Drawing", "Kit", "Lab"]
