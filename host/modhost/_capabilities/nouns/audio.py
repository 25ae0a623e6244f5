"""`$.audio`: sounds, which the embedder may play."""

from modhost._capabilities.capability import ApiCall, Capability, Context, Fields
from modhost._capabilities.cosmetic import noticed, tell


def _play(context: Context, call: ApiCall, e: Fields) -> None:
    """The notice names the clip. Only a provider gets its bytes."""
    clip = e["clip"]
    tell(context, call, e | {"text": clip.get("asset") or clip.get("url") or clip.get("mime")})


CAPABILITIES = {"play": Capability(_play), "speak": noticed(lambda told: {"via": "host"})}
