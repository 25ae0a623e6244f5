from support.probes import (  # noqa: F401
    anyio_backend,
    host,
    mod,
    notices,
    open_session,
    probe,
    session,
)
