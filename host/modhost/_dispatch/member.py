"""What a chain knows of one mod."""

from typing import NamedTuple

from modhost._base.grants import Grants
from modhost._instances.instance import Instance
from modhost_abi.chain.hook_table import HookTable
from modhost_abi.wire.records import USER, Failure, Permissions


class Member(NamedTuple):
    instance: Instance
    permissions: Permissions
    grants: Grants
    hooks: HookTable
    failure: Failure | None  # Why its hooks cannot run. A guard's then refuse.

    @property
    def name(self) -> str:
        return self.permissions.name

    @property
    def tier(self) -> int:
        return self.permissions.tier


def member_of(
    instance: Instance, failure: Failure | None = None, hooks: HookTable | None = None
) -> Member:
    spec = instance.spec
    grants = spec.grants
    permissions = Permissions(
        instance.number,
        instance.name,
        spec.tier,
        refuses=spec.refuses,
        reference=spec.reference,
        rewrites=grants.rewrite,
        loosens=spec.tier != USER or grants.loosen,
        reads_trace=spec.program.scan.reads_trace,
        tools=() if grants.rewrite else tuple(instance.tools),
        commands=() if grants.rewrite else tuple(instance.commands),
    )
    hooks = instance.hooks if hooks is None else hooks
    return Member(instance, permissions, grants, hooks, failure)
