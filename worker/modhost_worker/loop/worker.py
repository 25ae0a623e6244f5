"""The worker's loop: read frames, ring alarms, give one tenant a turn, write frames."""

import os
import select
import socket
from collections.abc import Callable, Mapping
from time import monotonic_ns
from typing import Any

import msgspec

from modhost_abi.chain.hook_table import HookTable
from modhost_abi.chain.meter import CPU
from modhost_abi.events.index import Selection
from modhost_abi.limits import Limits
from modhost_abi.values import Value
from modhost_abi.wire import frames, stream
from modhost_abi.wire.records import UNLOADED, USER, Permissions
from modhost_worker.loop.alarms import NEVER, Alarms
from modhost_worker.loop.dispatch import Open, WorkerRoute, arrive
from modhost_worker.loop.memory import Accounts
from modhost_worker.loop.passing import SandboxedStop
from modhost_worker.loop.sandboxed import Sandboxed
from modhost_worker.loop.scheduler import Scheduler, TenantQueue
from modhost_worker.loop.stopwatch import UNINTERRUPTED_NS
from modhost_worker.loop.templates import Template, WorkerParts
from modhost_worker.loop.ticker import Ticker
from modhost_worker.wasm.patches import Patcher
from modhost_worker.wasm.sandbox import Runtime

# Waking from sleep takes longer than most answers do, so the worker looks a little while first.
_POLL_NS = 150_000
_STALL_NS = 50_000_000  # Later than this, and it is the machine that stood still.
_READ_BYTES = 256 << 10
_BULKY_BYTES = 16 << 10


class WorkerLoop:
    def __init__(
        self,
        connection: socket.socket,
        ledger: memoryview,
        limits: Limits,
        runtimes: Mapping[str, Runtime],
        patcher: Patcher,
    ) -> None:
        self._connection = connection
        self._ledger = ledger
        self._limits = limits
        self._runtimes = runtimes
        self._inbox = stream.Inbox(frames.ToWorker, (1 << 31) - 1)
        self._read_route = msgspec.msgpack.Decoder(frames.RouteSpec).decode
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._poller = select.poll()
        self._poller.register(connection, select.POLLIN)
        self._outbox = stream.Outbox()
        self._scheduler = Scheduler(self._ledger)
        self._tenants: dict[str, TenantQueue] = {}
        self._templates: dict[int, Template] = {}
        self._environments: dict[int, Sandboxed] = {}
        self._tables: dict[int, HookTable] = {}
        self._routes: dict[int, WorkerRoute] = {}
        self._dispatches: Open = {}
        self._alarms = Alarms()
        self._memory = Accounts(limits, self._alarms, ledger)
        self._context = WorkerParts(limits, self._alarms, ledger, self._memory, patcher)
        self._handlers: dict[type, Callable[[Any], Sandboxed | None]] = {
            frames.Enter: self._enter,
            frames.Hooks: self._keep_table,
            frames.Forget: self._forget,
            frames.Define: self._define,
            frames.Part: self._part,
            frames.Drop: self._drop,
            frames.Open: self._open,
            frames.Succeed: self._succeed,
            frames.Shut: self._shut,
            frames.Ping: self._ping,
            frames.Credit: self._credit,
            **dict.fromkeys((frames.Send, frames.Answer, frames.Feed), self._to_environment),
            **dict.fromkeys((frames.WatchStart, frames.KeepStart, frames.SkipStart), self._start),
            **dict.fromkeys(frames.Joint.__subclasses__(), self._to_dispatch),
        }

    def serve(self, ticker: Ticker) -> None:
        """Run until the supervisor closes its end."""
        scheduler, alarms, outbox = self._scheduler, self._alarms, self._outbox
        line, stopwatch = scheduler.line, scheduler.stopwatch
        ticker.start()
        while True:
            readable = self._poller.poll(0) if line or not outbox.is_empty else self._wait(ticker)
            began, off_cpu = monotonic_ns(), stopwatch.off_cpu
            if readable and not self._read():
                return
            if began >= alarms.due:
                alarms.ring(began)
            if not line:
                self.flush()
                stopwatch.read()
                continue
            tenant = scheduler.turn(monotonic_ns(), self.flush)
            if tenant.pings and not tenant.has_work:
                for ping in tenant.pings:
                    self.send(ping, tenant.name)
                tenant.pings = []
            self._memory.note(tenant)
            if monotonic_ns() > began + _STALL_NS:
                stopwatch.read()
            if (stall := stopwatch.off_cpu - off_cpu) > _STALL_NS:
                alarms.forgive(stall)

    def send(self, frame: frames.Frame, tenant: str | None = None) -> int:
        """Returns the frame's size."""
        self._outbox.put(data := stream.encode(frame), tenant)
        return len(data)

    def flush(self) -> None:
        """Write what is waiting, or the next part of it."""
        if not self._outbox.is_empty:
            self._connection.sendall(self._outbox.take())

    def _wait(self, ticker: Ticker) -> bool:
        poll, stopwatch = self._poller.poll, self._scheduler.stopwatch
        began = now = monotonic_ns()
        due = self._alarms.due
        poll_until = min(began + _POLL_NS, due)
        while now < poll_until:
            if poll(0):
                return True
            os.sched_yield()
            if now + UNINTERRUPTED_NS < (now := monotonic_ns()):
                stopwatch.read()
        ticker.stop()
        readable = poll(None if due == NEVER else min(max(0, due - now) / 1e6, 1e9))
        ticker.start()
        stopwatch.read()
        if (now := monotonic_ns()) > max(due, began) + _STALL_NS:
            self._alarms.forgive(now - began)
        return bool(readable)

    def _read(self) -> bool:
        began, size = monotonic_ns(), self._connection.recv_into(self._buffer)
        self._ledger[frames.RECEIVED] += size
        for frame in self._inbox.feed(self._buffer[:size]):
            try:
                payer = self._handlers[type(frame)](frame)
            except Exception:
                self._ledger[frames.RUNNING] = self._concerned(frame)
                raise
            if payer is not None:
                if (spent := monotonic_ns() - began) > UNINTERRUPTED_NS:
                    spent = self._scheduler.stopwatch.cpu_since(began)
                payer.account[CPU] += spent
                payer.tenant.used_ns += spent
                if size > _BULKY_BYTES:  # It may be piling up for a slow mod.
                    self._memory.note(payer.tenant, size)
            began = monotonic_ns()
        return size > 0

    def _concerned(self, frame: frames.Frame) -> int:
        """The environment that a frame is for; in a chain, the outermost `user` mod's."""
        if isinstance(frame, frames.Addressed):
            return frame.environment
        if isinstance(frame, frames.Enter | frames.Joint):
            if dispatch := self._dispatches.get(frame.link):
                return dispatch.number
        return 0

    def _enter(self, frame: frames.Enter) -> Sandboxed | None:
        if frame.spec:
            route = self._build_route(self._read_route(frame.spec))
            if frame.route:
                self._routes[frame.route] = route
        else:
            route = self._routes[frame.route]
        arrive(frame, route, self._dispatches)
        return route.payer

    def _build_route(self, spec: frames.RouteSpec) -> WorkerRoute:
        stops = []
        for index, stop in enumerate(spec.stops, spec.first_index):
            permissions, table = stop.permissions, self._tables[stop.table]
            hooks, without_op, own = (
                int(each, 16) for each in (stop.hooks, stop.without_op, stop.own)
            )
            selection = Selection(table.matchers, hooks, without_op, own, permissions.name)
            environment = self._environment_of(permissions)
            stops.append(
                SandboxedStop(
                    index,
                    permissions,
                    table,
                    selection,
                    stop.selective,
                    environment,
                    spec.event,
                    spec.origin,
                )
            )
        running = [stop for stop in stops if stop.environment.can_run]
        if not running:  # So there is no tenant to read their tables in its own time.
            for each in stops:
                list(each.table.reading())
            return WorkerRoute(spec.event, stops, self.send)
        payer = min(running, key=lambda stop: stop.permissions.tier != USER).environment
        return WorkerRoute(spec.event, stops, payer.send, payer)

    def _environment_of(self, permissions: Permissions) -> Sandboxed:
        if environment := self._environments.get(permissions.number):
            return environment
        # It was shut while this dispatch was on its way here.
        nobody = TenantQueue("", self._limits, Scheduler(self._ledger), self.send)
        spec = frames.Open(permissions.number, 0, permissions.name, 0)
        gone = Sandboxed(spec, self._context, nobody, None)
        gone.die("lost", UNLOADED)
        return gone

    def _keep_table(self, frame: frames.Hooks) -> None:
        if frame.text:
            self._tables[frame.table] = HookTable(text=Value(frame.text))
        else:
            del self._tables[frame.table]

    def _forget(self, frame: frames.Forget) -> None:
        for route in frame.routes:
            del self._routes[route]

    def _to_dispatch(self, frame: frames.Joint) -> Sandboxed | None:
        if (dispatch := self._dispatches.get(frame.link)) is None:
            return None
        dispatch.accept(frame)
        return dispatch.payer

    def _define(self, frame: frames.Define) -> None:
        if frame.tenant not in self._tenants:
            tenant = TenantQueue(frame.tenant, self._limits, self._scheduler, self.send)
            self._tenants[frame.tenant] = tenant
        tenant = self._tenants[frame.tenant]
        tenant.templates += 1
        runtime = self._runtimes[frame.language]
        context = self._context
        if frame.limits:
            context = context._replace(limits=self._limits.changed(frame.limits))
        self._templates[frame.template] = Template(context, runtime, tenant)

    def _part(self, frame: frames.Part) -> None:
        template = self._templates[frame.template]
        (template.binary if frame.of_binary else template.program)[frame.offset :] = frame.data
        template.recount()

    def _drop(self, frame: frames.Drop) -> None:
        template = self._templates.pop(frame.template)
        template.let_go()
        tenant = template.account.queue
        tenant.templates -= 1
        if not tenant.templates:
            del self._tenants[tenant.name]
            tenant.credit(forever=True)

    def _open(self, frame: frames.Open) -> None:
        template = self._templates[frame.template]
        template.account.queue.follow(template.context.limits)
        environment = Sandboxed(frame, template.context, template.account.queue, template)
        self._environments[frame.environment] = environment

    def _to_environment(self, frame: frames.Send | frames.Answer | frames.Feed) -> Sandboxed:
        environment = self._environments[frame.environment]
        environment.accept(frame)
        return environment

    def _start(self, frame: frames.WatchStart | frames.KeepStart | frames.SkipStart) -> None:
        if (guest := self._environments[frame.environment].guest_state) is not None:
            guest.accept(frame)

    def _succeed(self, frame: frames.Succeed) -> None:
        self._environments[frame.environment].succeed(self._environments.get(frame.successor))

    def _shut(self, frame: frames.Shut) -> None:
        environment = self._environments.pop(frame.environment)
        environment.unloaded = frame.for_good
        environment.die("lost", UNLOADED)
        environment.succeed(None)
        environment.account = [0, 0, 0]  # Its slot is about to be someone else's.
        # After the echo, the supervisor would not hear how its runs failed.
        environment.lose_runs(lambda: self.send(frame, environment.tenant.name))

    def _ping(self, frame: frames.Ping) -> None:
        tenant = None if frame.tenant is None else self._tenants.get(frame.tenant)
        if tenant is not None and tenant.has_work:
            tenant.pings.append(frame)
        else:
            self.send(frame, frame.tenant)

    def _credit(self, frame: frames.Credit) -> None:
        if tenant := self._tenants.get(frame.tenant):
            tenant.credit()
