"""`$.config`: the embedder's own configuration."""

from modhost._capabilities.capability import Capability
from modhost._capabilities.completing import signed

CAPABILITIES = {"set": Capability(complete=signed)}
