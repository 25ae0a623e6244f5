"""The same app as replicas on Ray Serve, which hashes `X-Session-Id: TENANT` to pick one.

On a cluster: `serve run examples.server_agent.on_ray:build replicas=4`.
"""

from collections.abc import Mapping
from typing import Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from ray import serve

from .app import TheAccount, create_app
from .settings import Settings

_ROUTER = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"


async def check_routing(request: Request, response: Response, account: TheAccount) -> None:
    """Any other key would spread a tenant over the replicas, and part an answer from its turn."""
    headers = request.headers.items()
    # Serve reads both spellings of the header.
    keys = {value for name, value in headers if name.replace("_", "-") == "x-session-id"}
    if keys != {account.name}:
        raise HTTPException(400, f"Send the header X-Session-Id: {account.name}")
    response.headers["X-Replica"] = serve.get_replica_context().replica_id.unique_id


def build(arguments: Mapping[str, Any]) -> serve.Application:
    """`replicas` is their number. Any other argument, or AGENT_ variable, is a setting."""
    given = dict(arguments)
    replicas = int(given.pop("replicas", 2))
    settings = Settings(**given)
    settings.data = settings.data.absolute()
    if settings.store is None or not settings.store.get_secret_value().startswith("postgres"):
        raise ValueError("Replicas need a store to share; set AGENT_STORE to a postgresql:// URL")

    def replica_app() -> FastAPI:
        return create_app(settings, Depends(check_routing))

    deployment = serve.deployment(
        serve.ingress(replica_app)(),
        name="agent",
        num_replicas=replicas,
        ray_actor_options={"num_cpus": 1 + settings.workers},
        # Turns mostly wait, and an answer must get in while its turn holds a place.
        max_ongoing_requests=10_000,
        graceful_shutdown_timeout_s=2 * settings.drain_seconds,
        # With a fallback, a busy replica would hand an answer to one that never asked.
        request_router_config={
            "request_router_class": _ROUTER,
            "request_router_kwargs": {"num_fallback_replicas": 0},
        },
    )
    application: serve.Application = deployment.bind()
    return application
