"""Decides whether a name that holds `on` may also hold a wrapper of it.

A wrapper may put a function of its own around each hook, which then needs the result of `next`.
"""

from collections.abc import Iterator

from modhost_worker.javascript.prepare import literals
from modhost_worker.javascript.prepare.exports import EVERYTHING, Export
from modhost_worker.javascript.prepare.flow import Flow, Role
from modhost_worker.javascript.prepare.resolver import Resolver, bound, functions
from modhost_worker.javascript.prepare.scopes import Binding
from modhost_worker.javascript.prepare.syntax import Node


def may_be_wrapped(flow: Flow, resolver: Resolver) -> bool:
    """False only if each function that takes `on` is used in no way but to be called with it."""
    holders = flow.holders[Role.ON]
    places: dict[Node, list[int]] = {}
    for holder in holders:
        declarer = holder.declaration.parent
        if holder.reassigned or not (holder.is_parameter or declarer.kind == "variable_declarator"):
            return True
        if holder.is_parameter:
            parameters = enumerate(holder.scope.parameters)
            places.setdefault(holder.scope, []).extend(
                place for place, parameter in parameters if bound(parameter) is holder
            )
    if not all(map(_is_declared, places)):
        return True
    uses = [(use, function) for function in places for use in _local_uses(function)]
    return any(
        function is None or not _is_given_on(use, places[function], holders)
        for use, function in [*uses, *_imported_uses(places, resolver)]
    )


def _is_declared(function: Node) -> bool:
    """Any other function is a value from the start, and may be called from anywhere."""
    holder, name = function.outward().parent, function.stored_in()
    if holder.kind == "variable_declarator":
        return bool(name and name.binding)
    return function.kind == "function_declaration" or holder.kind == "export_statement"


def _names(function: Node) -> list[Binding]:
    names = (function.get("name"), function.stored_in())
    return [name.binding for name in names if name and name.binding]


def _local_uses(function: Node) -> Iterator[Node]:
    for name in _names(function):
        for use in name.references:
            if use.parent.kind not in ("export_specifier", "export_statement"):
                yield use


def _imported_uses(
    wanted: dict[Node, list[int]], resolver: Resolver
) -> Iterator[tuple[Node, Node | None]]:
    """Each use of a wanted function in another module. None is a namespace used as a value."""
    for module in resolver.modules.values():
        for name in module.scopes.declared[module.nodes[0]].values():
            if export := resolver.exports.imported_as(name):
                for use in name.references:
                    if use.parent.kind != "export_specifier":
                        yield from _through_namespaces(use, export, wanted, resolver)


def _through_namespaces(
    use: Node, export: Export, wanted: dict[Node, list[int]], resolver: Resolver
) -> Iterator[tuple[Node, Node | None]]:
    found = resolver.exports.find(export)
    while isinstance(found, Export) and found.name == EVERYTHING and found.path in resolver.modules:
        if not (member := use.accessed()) or not (key := literals.key(member)):
            yield use, None
            return
        use, found = member, resolver.exports.find(Export(found.path, key))
    if isinstance(found, Node):
        yield from ((use, each) for each in functions([resolver.certain(found)]) if each in wanted)


def _is_given_on(use: Node, places: list[int], holders: dict[Binding, None]) -> bool:
    arguments = call.arguments if (call := use.called()) else []
    return bool(places) and all(
        place < len(arguments)
        and arguments[place].inward().binding in holders
        and all(earlier.kind != "spread_element" for earlier in arguments[:place])
        for place in places
    )
