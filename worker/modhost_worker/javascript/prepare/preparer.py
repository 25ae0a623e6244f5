"""The steps from a mod's files to what its runtime takes."""

import msgspec
import tree_sitter
import tree_sitter_javascript
import wasmtime

from modhost_abi.limits import Limits
from modhost_abi.wire.scan import Prepared, Problem, Scan, Source
from modhost_worker.javascript.prepare.calls import CallScan
from modhost_worker.javascript.prepare.exports import Export
from modhost_worker.javascript.prepare.flow import Flow, Role
from modhost_worker.javascript.prepare.hooks import collect_hooks
from modhost_worker.javascript.prepare.modules import Loader, Module
from modhost_worker.javascript.prepare.plans import plan_hooks
from modhost_worker.javascript.prepare.resolver import Resolver
from modhost_worker.javascript.prepare.source_maps import origins, relocate
from modhost_worker.javascript.prepare.transform import Transform

_MAX_PROBLEMS = 100


class Preparer:
    """Making one reads files and may compile the compiler. `prepare` needs only memory."""

    def __init__(self, engine: wasmtime.Engine, limits: Limits) -> None:
        self._limits = limits
        self._transform = Transform(engine, limits)
        self._parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_javascript.language()))

    def prepare(self, source: Source) -> Prepared:
        """Whatever is wrong with the mod is reported in `scan.problems`, never raised."""
        loader = Loader(source, self._transform, self._parser, self._limits)
        loader.load()
        modules = loader.modules
        scan = Scan(problems=loader.problems)
        if not source.test and source.entry in modules:
            _scan(scan, modules, source.entry)
        scripts = [module for path, module in modules.items() if path in source.files]
        maps = {
            module.file.path: found
            for module in scripts
            if (found := origins(module.file, module.edits, source.files))
        }
        relocate([*scan.hooks, *scan.problems], maps)
        _tidy(scan := source.declared.over(scan))
        return Prepared(
            scan,
            source.entry,
            files={path: module.file.edited(module.edits) for path, module in modules.items()},
            lines={path: module.file.lines for path, module in modules.items()},
            maps={path: msgspec.json.encode(found).decode() for path, found in maps.items()},
        )


def _scan(scan: Scan, modules: dict[str, Module], entry: str) -> None:
    resolver, register = Resolver(modules), Export(entry, "register")
    is_whole = all(module.is_parsed for module in modules.values())
    if is_whole and not resolver.exports.find(register):
        message = "the module does not export register; write `export function register(on) {}`"
        scan.problems.append(Problem(entry, 1, message))
        return
    flow = Flow(resolver, register, lost=set() if is_whole else set(Role))
    collect_hooks(scan, flow, resolver)
    CallScan(scan, flow, resolver).collect()
    plan_hooks(flow, resolver)


def _tidy(scan: Scan) -> None:
    for name in ("calls", "env_reads", "env_writes", "state_reads", "state_writes", "next_to"):
        setattr(scan, name, sorted(set(getattr(scan, name))))
    scan.commands = list(dict.fromkeys(scan.commands))
    scan.tools = list(dict.fromkeys(scan.tools))
    problems = {(p.warning, p.file, p.line, p.message): p for p in scan.problems}
    scan.problems = [problems[key] for key in sorted(problems)[:_MAX_PROBLEMS]]
