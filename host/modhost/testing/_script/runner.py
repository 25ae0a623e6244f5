"""Runs each test file, and each test in it, in turn."""

from time import perf_counter, thread_time

import anyio

from modhost._api.host import Host, supervisor_of
from modhost._base.errors import LoadError
from modhost._instances.program import Program
from modhost._packages import Package
from modhost.testing._script.journal import Journal
from modhost.testing._script.programs import TestPrograms
from modhost.testing._script.records import TEST_MOD, Listener, Test, Verdict
from modhost.testing._script.session import Cast, TestSession
from modhost_abi.limits import Limits
from modhost_abi.values import encode
from modhost_abi.wire.kinds import INVOKE
from modhost_abi.wire.records import Ancestry, Outcome, Rejection

# Claude Code's budgets. It caps neither memory nor traffic, so those are only backstops.
TEST_LIMITS = Limits(
    hook_ms=40_000,
    handler_ms=15_000,
    memory_bytes=1 << 30,
    core_runs=10_000,
    calls_per_hook=10_000_000,
    calls_per_second=10_000_000,
    dispatch_depth=64,
    log_bytes_per_second=16 << 20,
    message_bytes=32 << 20,
    source_bytes=64 << 20,
)
# Carrying events between two processes, and making sure that nothing is left to run, is not the
# test's doing. That time is added to its timeout, up to this many times over.
_MOST_FORGIVEN = 3
_LEAST_FORGIVEN_SECONDS = 0.001  # Looking at the clock takes time too.
_GRACE_SECONDS = 1  # For a test that is out of time to end. After that its sandbox is replaced.


async def run_tests(
    package: Package, listener: Listener, limits: Limits, *, strict: bool = False
) -> None:
    """With `strict` a guard that fails refuses, as it does in a host. Otherwise it is skipped."""
    async with Host(limits=limits, store="sqlite://", one_wall=True) as host:
        supervisor = supervisor_of(host)
        programs = await supervisor.services.tasks.in_thread(TestPrograms, supervisor, package)
        for path in programs.test_files:
            listener.on_file(path)
            await _FileRun(host, programs, path, listener, strict).run()


class _FileRun:
    def __init__(
        self, host: Host, programs: TestPrograms, path: str, listener: Listener, strict: bool
    ) -> None:
        self._host = host
        self._programs = programs
        self._path = path
        self._listener = listener
        self._strict = strict
        self._journal = Journal(listener)
        self._session: TestSession | None = None

    async def run(self) -> None:
        tell = self._listener.on_verdict
        try:
            tests = (await self._open_session()).declaration.tests
            if not tests:
                tell(Verdict(self._path, ("declares no test(): nothing ran",)))
            for index, test in enumerate(tests):
                tell(await self._run_test(await self._open_session(), index, test))
        except LoadError as error:
            why = str(error).removeprefix(f"{TEST_MOD}: hooks module did not load: ")
            tell(Verdict(self._path, (f"the file did not load: {why}",)))
        finally:
            if self._session is not None:
                self._session.close()
        if unhandled := self._journal.unhandled:
            tell(Verdict("a rejection that nothing handled", tuple(dict.fromkeys(unhandled))))

    async def _open_session(self) -> TestSession:
        """The file is loaded again only if a test cost it its sandbox."""
        if self._session is not None:
            if self._session.stubs.death is None:
                return self._session
            self._session.close()
        await self._host.recover()
        root = self._programs.package.root
        self._session = TestSession(
            supervisor_of(self._host), root, self._journal.hear, self._strict
        )
        await self._session.open(await self._programs.of_file(self._path))
        return self._session

    async def _run_test(self, session: TestSession, index: int, test: Test) -> Verdict:
        journal = self._journal
        await session.reset(await self._cast(session, test))
        journal.faults, journal.reports = [], []
        began = perf_counter()
        outcome = await _in_time(session, index, test.timeout_ms)
        ms = (perf_counter() - began) * 1000
        if outcome is None:
            journal.faults.append(f"timed out after {test.timeout_ms:g} ms; see timeoutMs")
        elif isinstance(outcome, Rejection):
            journal.faults.append(f"the test's sandbox failed: {outcome.message}")
        elif (why := outcome.data["value"]) is not None:
            journal.faults.append(str(why))
        faults, reports = (tuple(dict.fromkeys(each)) for each in (journal.faults, journal.reports))
        return Verdict(test.title, faults, reports, ms)

    async def _cast(self, session: TestSession, test: Test) -> Cast | LoadError:
        """Compiled ahead, so that it takes none of the test's time. An error waits for `$`."""
        try:
            mod: Program = await self._programs.of_mod(test.options)
            inline = [(await self._programs.of_inline(each), each.tier) for each in test.plugins]
        except LoadError as error:
            return error
        return [(mod, session.declaration.tier), *inline]


async def _in_time(session: TestSession, index: int, timeout_ms: float) -> Outcome | None:
    cpu = thread_time()

    def spent() -> float:
        return session.settling.seconds + thread_time() - cpu

    async def keep_time() -> None:
        seconds, forgiven = timeout_ms / 1000, 0.0
        await anyio.sleep(seconds)
        while (more := min(spent(), _MOST_FORGIVEN * seconds) - forgiven) > _LEAST_FORGIVEN_SECONDS:
            forgiven += more
            await anyio.sleep(more)
        session.overdue.set()
        await anyio.sleep(_GRACE_SECONDS)
        session.stubs.close()

    async with anyio.create_task_group() as group:
        group.start_soon(keep_time)
        handle = session.declaration.handle
        outcome = await session.stubs.invoke(INVOKE, encode([index]), Ancestry(), handle)
        group.cancel_scope.cancel()
    return None if session.overdue.is_set() else outcome
