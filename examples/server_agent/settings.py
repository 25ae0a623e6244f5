"""What the operator chooses. Each field is also an environment variable, such as `AGENT_PORT`."""

from pathlib import Path

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from modhost import Limits


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="AGENT_", use_attribute_docstrings=True)

    data: Path = Path("agent-data")
    """The folder of tenants: their tokens, workspaces and conversations."""
    store: SecretStr | None = None
    """Where mods and their data are kept. The default is a SQLite file in the data folder."""
    tenants: list[str] = ["demo"]
    """Each of these that is missing is created, and its token printed."""
    port: int = Field(default=8000, ge=0, le=65535)
    """On 127.0.0.1. With 0, a free one is chosen."""
    policy: Path | None = None
    """A mod of the operator's own, which goes before each tenant's mods and judges them."""

    model: str = "scripted"
    """The name of the model to ask for."""
    model_url: str | None = None
    """Of an Anthropic-compatible API. Without it, the model is scripted."""
    model_key: SecretStr = SecretStr("")
    """Better given as AGENT_MODEL_KEY, which other users of the machine cannot list."""

    workers: PositiveInt = 1
    mods_per_tenant: PositiveInt = 8
    mods_per_conversation: PositiveInt = 4
    conversations_per_tenant: PositiveInt = 1_000
    turns_per_tenant: PositiveInt = 16
    upload_bytes: PositiveInt = 2 << 20
    hook_ms: PositiveFloat = 1_000
    question_seconds: PositiveFloat = 60
    turn_seconds: PositiveFloat = 300
    idle_seconds: PositiveFloat = 300
    drain_seconds: PositiveFloat = 30

    @property
    def limits(self) -> Limits:
        """Tighter than modhost's defaults, since anyone with a token can upload a mod."""
        return Limits(
            hook_ms=self.hook_ms,
            memory_bytes=32 << 20,
            installed_mods=self.mods_per_tenant,
            installed_bytes=4 * self.mods_per_tenant * self.upload_bytes,
            calls_per_hook=1_000,
            calls_per_second=2_000,
            message_bytes=1 << 20,
            zip_bytes=4 * self.upload_bytes,
            compile_ms=10_000,
        )
