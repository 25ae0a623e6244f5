"""Loads a mod once, with nothing granted and nothing kept, to find what no scan can."""

import dataclasses
from typing import Any, NamedTuple

from msgspec.structs import replace

from modhost._api.host import Host
from modhost._api.inspection import Inspection
from modhost._base.errors import LoadError
from modhost._base.grants import Grants
from modhost._base.records import Notice
from modhost._cli.common import TENANT
from modhost._packages import Package
from modhost._packages.options import Option
from modhost_abi.events.catalogue import NOUNS

# These do not depend on the mod's options, so they are certain even with stand-ins.
_CERTAIN = ("ImportError", "ModuleNotFoundError", "out of memory")
_LEFT_TO_THE_EMBEDDER = "nobody declares or provides it"


class Finding(NamedTuple):
    text: str
    traceback: str
    is_error: bool  # Otherwise a real load may get past it.


async def try_loading(host: Host, package: Package, found: Inspection) -> Finding | None:
    options = {
        key: _stand_in(option)
        for key, option in package.manifest.user_config.items()
        if option.fault(option.settle(None))
    }
    fault = await _load(host, _alone(package), found, options)
    if fault and options and not any(word in fault.text for word in _CERTAIN):
        text = f"with stand-ins for {', '.join(options)}: {fault.text}"
        return Finding(text, fault.traceback, is_error=False)
    return fault


def _alone(package: Package) -> Package:
    manifest, source = package.manifest, package.source
    return dataclasses.replace(
        package, manifest=replace(manifest, dependencies=()), source=replace(source, rehearsal=True)
    )


def _stand_in(option: Option) -> object:
    if option.type == "number":
        return next((bound for bound in (option.min, option.max) if bound is not None), 1)
    if option.type == "boolean":
        return False
    text = option.options[0] if option.options else "example"
    return [text] if option.multiple else text


async def _load(
    host: Host, package: Package, found: Inspection, options: dict[str, Any]
) -> Finding | None:
    notices: list[Notice] = []
    async with host.session(TENANT, on_notice=notices.append) as session:
        try:
            mod = await session.load(
                package,
                tier="prepend" if found.next_to else "user",
                options=options,
                grants=Grants(allow_ungranted=True),
                on_failure="skip",
            )
        except LoadError as error:
            if _LEFT_TO_THE_EMBEDDER in str(error):
                return None
            text = str(error).removeprefix(f"{package.name}: hooks module did not load: ")
            return Finding(f"it does not load: {text}", error.traceback, is_error=True)
        if mod.status != "loaded":
            return Finding("it crashed in session.start", "", is_error=True)
    if any(call.partition(".")[0] not in NOUNS for call in found.calls):
        return None  # Its start may need a method that the embedder or another mod adds.
    for notice in notices:
        if notice.kind == "failure" and notice.details["event"] == "session.start":
            # A call that is rejected here may well be granted and answered in earnest.
            if not notice.text.startswith("threw HooksError") or "$.tool.register" in notice.text:
                text = f"its session.start failed: {notice.text}"
                return Finding(text, notice.details.get("traceback", ""), is_error=found.guard)
    return None
