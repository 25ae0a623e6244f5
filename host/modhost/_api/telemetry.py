"""OpenTelemetry spans and metrics. Imported only by a host that has somewhere to send them.

They hold names, causes and times, and never a reason or a message, which could quote an event.
"""

from collections import Counter, deque
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter, time_ns
from typing import Any

import anyio
from opentelemetry import context, metrics, trace

from modhost._base.records import Trace, TracedLink
from modhost._base.slices import in_turns
from modhost._dispatch.tracer import EndCall
from modhost._lifecycle.supervisor import Supervisor
from modhost._lifecycle.tenants import TenantState
from modhost_abi.events.event import Event
from modhost_abi.events.shapes import is_refusal

_SAMPLE_SECONDS = 5
_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 60)


def telemetry_for(tracers: Any, meters: Any) -> "Telemetry | None":
    """The global providers stand in for those that are None, if an SDK has been set up."""
    tracers = tracers or trace.get_tracer_provider()
    meters = meters or metrics.get_meter_provider()
    # The API's own providers are placeholders, and the one for metrics has no public class.
    api = ("opentelemetry.trace", "opentelemetry.metrics")
    if all(type(provider).__module__.startswith(api) for provider in (tracers, meters)):
        return None
    return Telemetry(tracers.get_tracer("modhost"), meters.get_meter("modhost"))


class Telemetry:
    def __init__(self, tracer: trace.Tracer, meter: metrics.Meter) -> None:
        self._tracer = tracer
        self._parents: dict[int, context.Context] = {}  # Of each recorded dispatch.
        self._duration = meter.create_histogram(
            "modhost.dispatch.duration",
            "s",
            "A dispatch, with its core",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._times = [
            meter.create_counter("modhost.cpu.time", "s", "Spent inside guests"),
            meter.create_counter("modhost.await.time", "s", "Spent by hooks in next and $ calls"),
            meter.create_counter("modhost.idle.time", "s", "Spent by hooks on their own timers"),
        ]
        self._failures = meter.create_counter("modhost.hook.failures", "{failure}")
        self._strikes = meter.create_gauge("modhost.worker.strikes", "{strike}")
        self._memory = meter.create_gauge("modhost.worker.memory", "By", "Private pages")
        self._reported: dict[str, tuple[Sequence[float], Counter[str]]] = {}

    async def dispatch(
        self,
        tenant: str,
        session: str,
        event: Event,
        wanted: Trace | None,
        run: Callable[[Trace | None], Awaitable[Any]],
    ) -> Any:
        began, outcome = perf_counter(), "error"
        where = {"modhost.tenant": tenant, "modhost.session": session}
        with self._tracer.start_as_current_span(
            f"dispatch {event.name}",
            attributes={"modhost.event": event.name, **where},
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            traced = wanted or (Trace() if span.is_recording() else None)
            try:
                result = await run(traced)
                outcome = "refused" if is_refusal(event, result) else "answered"
                return result
            except Exception as error:
                _fail(span, type(error).__qualname__)
                raise
            finally:
                span.set_attribute("modhost.outcome", outcome)
                span.set_attribute("modhost.core_runs", traced.core_runs if traced else 0)
                labels = {"modhost.event": event.name, "modhost.outcome": outcome}
                self._duration.record(perf_counter() - began, labels)

    @contextmanager
    def hooks(self, dispatch: int, links: list[TracedLink]) -> Iterator[None]:
        """`links` is filled in by the end. A hook's span is made then, from its accounts, so
        its length is measured but it starts when its event did."""
        if not trace.get_current_span().is_recording():
            yield
            return
        began = time_ns()
        parent = self._parents[dispatch] = context.get_current()
        try:
            yield
        finally:
            del self._parents[dispatch]
            ended = time_ns()
            for link in links:
                if link.action != "missed" or link.outcome != "returned":
                    parent = self._hook(link, parent, began, ended)

    def call(self, dispatch: int, name: str, mod: str) -> EndCall | None:
        if (parent := self._parents.get(dispatch)) is None:
            return None
        facts = {"modhost.call": name, "modhost.mod": mod}
        span = self._tracer.start_span(f"call {name}", parent, attributes=facts)

        def end(rejected: bool) -> None:
            if rejected:
                _fail(span, "rejected")
            span.end()

        return end

    def _hook(
        self, link: TracedLink, parent: context.Context, began: int, ended: int
    ) -> context.Context:
        names = ("event", "mod", "tier", "action", "outcome", "cpu_ms", "await_ms", "idle_ms")
        facts = {f"modhost.{name}": getattr(link, name) for name in names}
        span = self._tracer.start_span(
            f"hook {link.event}", parent, attributes=facts, start_time=began
        )
        if link.outcome != "returned":
            _fail(span, link.outcome)
        span.end(min(ended, began + int((link.cpu_ms + link.await_ms + link.idle_ms) * 1e6)))
        return trace.set_span_in_context(span, parent)

    async def keep_sampling(self, supervisor: Supervisor) -> None:
        """Pushed from the host's loop, since an exporter's thread may not read the host."""
        while True:
            self._sample_workers(supervisor)
            await in_turns(self._sampling(supervisor.tenants))
            await anyio.sleep(_SAMPLE_SECONDS)

    def sample_all(self, supervisor: Supervisor) -> None:
        self._sample_workers(supervisor)
        deque(self._sampling(supervisor.tenants), maxlen=0)

    def forget(self, tenant: TenantState) -> None:
        deque(self._sampling([tenant]), maxlen=0)
        del self._reported[tenant.name]

    def _sample_workers(self, supervisor: Supervisor) -> None:
        for index, worker in enumerate(supervisor.workers):
            facts, labels = worker.describe(), {"modhost.worker": index}
            self._strikes.set(facts["strikes"], labels)
            self._memory.set(facts.get("private_bytes", 0), labels)

    def _sampling(self, tenants: Iterable[TenantState]) -> Generator[None, None, None]:
        for tenant in tenants:
            total = yield from tenant.tally.total_in_steps(tenant.share.cpu_ns)
            self._report(tenant, [nanoseconds / 1e6 for nanoseconds in total])
            yield

    def _report(self, tenant: TenantState, read: list[float]) -> None:
        labels = {"modhost.tenant": tenant.name}
        earlier, failures = self._reported.get(tenant.name) or ((0, 0, 0), Counter())
        # A reading in steps misses an instance that closes meanwhile. The next one has it.
        times = tuple(map(max, read, earlier))
        for counter, now, before in zip(self._times, times, earlier, strict=True):
            if now > before:
                counter.add((now - before) / 1000, labels)
        for cause, count in (tenant.failures - failures).items():
            self._failures.add(count, {**labels, "modhost.cause": cause})
        self._reported[tenant.name] = (times, tenant.failures.copy())


def _fail(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)
