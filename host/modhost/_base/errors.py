"""The errors that modhost raises, by who has to act on them."""

FORKED = "This host was made before fork(); make a new one in this process"


class ModhostError(Exception):
    """The base of every error below."""


class StartError(ModhostError):
    """A worker or the store could not start. No mod is at fault."""


class LoadError(ModhostError):
    """A mod did not load. The message names the mod, the cause and the remedy."""

    traceback = ""  # Of what the mod's code threw. It is for the author; show it to no model.
    mod = ""  # Where several mods were loaded together, the name of the one at fault.


class InvalidValue(ModhostError, ValueError, TypeError):
    """An event or a result from the embedder is not JSON-shaped, or is past a limit."""


class LimitExceeded(ModhostError):
    """A dispatch was turned away by one of the `Limits`, which the message names."""


class HookFailed(ModhostError):
    """A guard failed on an event that feeds the model and has no way to refuse."""

    def __init__(self, message: str, mod: str = "", cause: str = "", core_ran: bool = False):
        super().__init__(message)
        self.mod = mod
        self.cause = cause
        self.core_ran = core_ran


class CallError(ModhostError):
    """Rejects a mod's `$` call. Unlike any other exception's, its message is shown to the mod."""

    def __init__(self, message: str, code: str = "refused") -> None:
        super().__init__(message)
        self.code = code
