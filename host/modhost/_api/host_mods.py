"""Reads what the embedder gives as `Host(mods=)`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from modhost._base.choices import check_choice
from modhost._base.grants import Grants
from modhost._base.records import OnFailure, Tier
from modhost._instances.program import Register
from modhost._packages import read_package
from modhost._tenants.setups import HostMod
from modhost_abi.limits import Limits

GivenMod = str | os.PathLike[str] | Register | Mapping[str, Any]


def read_host_mods(
    given: Iterable[GivenMod], on_failure: OnFailure, limits: Limits
) -> list[HostMod]:
    """This blocks. It raises `LoadError` for files that are no mod, or options that do not fit."""
    listed = (each if isinstance(each, Mapping) else {"source": each} for each in given)
    return [_read(limits, **{"on_failure": on_failure, **each}) for each in listed]


def _read(
    limits: Limits,
    source: str | os.PathLike[str] | Register,
    on_failure: OnFailure,
    tier: Tier = "prepend",
    options: Mapping[str, Any] | None = None,
    grants: Grants | None = None,
    id: str | None = None,
    name: str | None = None,
) -> HostMod:
    check_choice("tier", tier, Tier)
    check_choice("on_failure", on_failure, OnFailure)
    code = source if callable(source) else read_package(source, limits)
    if not callable(code):
        code.options(options or {})
    return HostMod(
        source=code,
        options=dict(options or {}),
        grants=grants or (Grants.everything() if callable(source) else Grants()),
        tier=tier,
        id=id,
        name=name,
        skips=on_failure == "skip",
    )
