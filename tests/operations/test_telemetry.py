import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased
from opentelemetry.trace import StatusCode

from modhost import Host, Trace
from support.snippets import run_block

pytestmark = pytest.mark.anyio

SECRET = "sk-12345"
MOD = """
def register(on):
    @on("tool.call", {"tool": "Bash"})
    async def hook(api, e, next):
        if e.get("fail"):
            raise ValueError(e["command"])
        await api.store.set("last", e["command"])
        return await next(e)
"""
PROGRAM = """
import sys, anyio, modhost

async def main():
    async with modhost.Host() as host, host.session("acme") as session:
        await session.call_tool("t", {}, len)

anyio.run(main)
print(any(name.startswith("opentelemetry") for name in sys.modules))

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from modhost._api.telemetry import telemetry_for

print(telemetry_for(None, None))
trace.set_tracer_provider(provider := TracerProvider())
exporter = export.ConsoleSpanExporter(formatter=lambda span: span.name)
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
anyio.run(main)
"""


@pytest.fixture
def observed():
    spans, reader = InMemorySpanExporter(), InMemoryMetricReader()
    make = run_block("operations.md", "observed_host")["observed_host"]
    return make(SimpleSpanProcessor(spans), reader), spans, reader


async def test_a_dispatch_its_hooks_and_their_calls_are_one_trace(observed, write):
    host, exporter, _ = observed
    async with host, host.session("acme") as session:
        for name in ("outer", "inner"):
            await session.load(write(f"{name}.py", MOD))
        with TracerProvider().get_tracer("app").start_as_current_span("turn") as turn:
            await session.call_tool("Bash", {"command": "ls"}, len, trace=(trace := Trace()))
    spans = {
        (span.name, span.attributes.get("modhost.mod")): span
        for span in exporter.get_finished_spans()
    }
    keys = {span.context.span_id: key for key, span in spans.items()}
    keys[turn.context.span_id] = "turn"
    top = ("dispatch tool.call", None)
    assert {key: keys[span.parent.span_id] for key, span in spans.items()} == {
        top: "turn",
        ("hook tool.call", "outer"): top,
        ("hook tool.call", "inner"): ("hook tool.call", "outer"),
        ("call store.set", "outer"): top,
        ("call store.set", "inner"): top,
    }
    assert spans[top].attributes["modhost.core_runs"] == trace.core_runs == 1
    assert spans["hook tool.call", "outer"].attributes["modhost.cpu_ms"] == trace.links[0].cpu_ms


async def test_failures_are_marked_and_counted_with_no_content(observed, write):
    def broken(arguments):
        raise KeyError(SECRET)

    host, exporter, reader = observed
    async with host, host.session("acme") as session:
        await session.load(write("guard.py", MOD), on_failure="skip")
        for _ in range(2):
            await session.call_tool("Bash", {"command": SECRET, "fail": True}, str)
        with pytest.raises(KeyError):
            await session.call_tool("Bash", {"command": SECRET}, broken)
        usage = host.usage("acme")
    spans = exporter.get_finished_spans()
    failed = [span.name for span in spans if span.status.status_code is StatusCode.ERROR]
    assert failed == ["hook tool.call"] * 3 + ["dispatch tool.call"]
    data = reader.get_metrics_data()
    assert SECRET not in "".join(span.to_json() for span in spans) + data.to_json()
    points = {
        metric.name: metric.data.data_points
        for metric in data.resource_metrics[0].scope_metrics[0].metrics
    }
    assert points["modhost.hook.failures"][0].value == 2
    assert points["modhost.cpu.time"][0].value == pytest.approx(usage.cpu_ms / 1000, rel=0.2)
    assert points["modhost.await.time"][0].value > 0
    assert points["modhost.worker.memory"][0].value > 1 << 20
    assert points["modhost.worker.strikes"][0].value == 0
    assert sum(point.count for point in points["modhost.dispatch.duration"]) == 3


async def test_an_unsampled_dispatch_has_no_spans_at_all(write):
    tracers, exporter = TracerProvider(ParentBased(ALWAYS_OFF)), InMemorySpanExporter()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    async with Host(tracer_provider=tracers) as host, host.session("acme") as session:
        await session.load(write("guard.py", MOD))
        assert await session.call_tool("Bash", {"command": "ls"}, len) == {"result": 1}
    assert exporter.get_finished_spans() == ()


def test_nothing_is_imported_until_an_sdk_is_set_up():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.stdout.splitlines()[-3:] == ["False", "None", "dispatch tool.call"], done.stderr
