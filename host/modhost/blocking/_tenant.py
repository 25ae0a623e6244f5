"""`Tenant` for the blocking API."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Concatenate, ParamSpec, TypeVar

from modhost._api import tenant
from modhost._api.bridge import Bridge

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _blocking(
    method: Callable[Concatenate[tenant.Tenant, _Parameters], Awaitable[_Result]],
) -> Callable[Concatenate["Tenant", _Parameters], _Result]:
    @wraps(method)
    def call(self: "Tenant", /, *given: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        return self._bridge.call(partial(method, self._tenant, *given, **named))

    return call


class Tenant:
    """Made by `Host.tenant`."""

    def __init__(self, wrapped: tenant.Tenant, bridge: Bridge) -> None:
        self.name = wrapped.name
        self._tenant = wrapped
        self._bridge = bridge

    install = _blocking(tenant.Tenant.install)
    configure = _blocking(tenant.Tenant.configure)
    activate = _blocking(tenant.Tenant.activate)
    shadow = _blocking(tenant.Tenant.shadow)
    order = _blocking(tenant.Tenant.order)
    remove = _blocking(tenant.Tenant.remove)
    mods = _blocking(tenant.Tenant.mods)
    versions = _blocking(tenant.Tenant.versions)
    limits = _blocking(tenant.Tenant.limits)
    set_limits = _blocking(tenant.Tenant.set_limits)
    usage = _blocking(tenant.Tenant.usage)
    records = _blocking(tenant.Tenant.records)
    export = _blocking(tenant.Tenant.export)
    erase = _blocking(tenant.Tenant.erase)
