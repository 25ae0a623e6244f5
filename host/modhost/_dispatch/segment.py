"""An unbroken stretch of sandboxed mods, as one stop in the supervisor's chain."""

from collections.abc import Iterator

import msgspec

from modhost._dispatch.hearer import Hearer
from modhost._dispatch.host_dispatch import HostDispatch
from modhost._dispatch.segment_link import SegmentLink
from modhost._process.process import Process
from modhost_abi.chain.dispatch import Above, Dispatch
from modhost_abi.events.event import Event
from modhost_abi.events.index import Prefilter
from modhost_abi.values import Value
from modhost_abi.wire import frames
from modhost_abi.wire.records import USER, Ancestry, Bypass


class Segment:
    def __init__(
        self,
        hearers: list[Hearer],
        process: Process,
        event: Event,
        origin: dict[str, str],
        ids: Iterator[int],
    ) -> None:
        self.hearers = hearers
        self.process = process
        self.instances = {each.permissions.number: each.member.instance for each in hearers}
        self.labels = [(each.place, each.member.name, each.member.tier) for each in hearers]
        self.managed = any(hearer.permissions.tier != USER for hearer in hearers)
        self.rewrites = any(hearer.permissions.rewrites for hearer in hearers)
        self._index = Prefilter(hearer.selection for hearer in hearers)
        self._ids = ids
        self.tenant = hearers[0].member.instance.caller.tenant
        self._event = event
        self._origin = origin
        self._route_id: int | None = None  # Once the worker has it; 0 once it is not to keep it.

    def send_ahead(self, e: Value, ancestry: Ancestry, traced: int) -> bool:
        """The worker can begin while this process builds the dispatch, which must then `enter`."""
        if not (self.process.alive and (self._index.always or self._index.may_match(e.data))):
            return False
        self._send(ancestry.dispatch, e, ancestry, traced, None)
        return True

    def enter(
        self, dispatch: Dispatch, position: int, e: Value, caller: Above, bypass: Bypass | None
    ) -> bool:
        assert isinstance(dispatch, HostDispatch)
        is_sent, dispatch.is_sent_ahead = dispatch.is_sent_ahead, False
        if not (is_sent or self._index.always or dispatch.traced or self._index.may_match(e.data)):
            return False
        id, process = dispatch.ancestry.dispatch if is_sent else next(self._ids), self.process
        if process.alive and not is_sent:
            self._send(id, e, dispatch.ancestry, dispatch.traced, bypass)
        link = SegmentLink(self, id, dispatch, position, e, caller, bypass)
        dispatch.segments += 1
        if not process.alive:
            link.lose()
            return True
        process.links[id] = link
        link.sent_at = process.queued_bytes
        if process.on_work is not None:
            process.on_work()
        return True

    def _send(
        self, link: int, e: Value, ancestry: Ancestry, traced: int, bypass: Bypass | None
    ) -> None:
        spec = b"" if self._route_id else self._spec()
        if self._route_id is None:
            self._route_id = next(self._ids)
        enter = frames.Enter(link, self._route_id, spec, e, ancestry, traced, bypass)
        self.process.send(enter, self.tenant)

    def _spec(self) -> bytes:
        tables, hearers = self.process.hook_tables, self.hearers
        stops = [each.spec(tables.number_of(self.tenant, each.member.hooks)) for each in hearers]
        return msgspec.msgpack.encode(
            frames.RouteSpec(self._event, self._origin, hearers[0].place, stops)
        )

    def forget(self) -> None:
        if self._route_id:
            self.process.send_later(frames.Forget([self._route_id]), self.tenant)
        self._route_id = 0
