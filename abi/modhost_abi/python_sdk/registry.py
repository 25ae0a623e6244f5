"""`on`, and the table of hooks that it fills."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from inspect import isasyncgenfunction, iscoroutinefunction
from typing import Any, overload

from modhost_abi.python_sdk.api import Api
from modhost_abi.python_sdk.channel import Channel
from modhost_abi.python_sdk.next import Next

HookFunction = Callable[[Api, dict[str, Any], Next], Any]
Matcher = Mapping[str, Any]

_DEEPEST_MATCHER = 64  # The host has the real limit; this one stops a matcher that holds itself.


class RegisteredHook:
    """A registered hook. It can still be called like the function that it was made from."""

    def __init__(self, on: "On", pattern: str, matcher: Matcher | None, fn: HookFunction) -> None:
        self._on = on
        self._stacked_on = fn if isinstance(fn, RegisteredHook) else None
        self.function: HookFunction = fn.function if isinstance(fn, RegisteredHook) else fn
        self.is_async = iscoroutinefunction(self.function)
        self.handler: HookFunction | None = None
        self.pattern = pattern
        self.matcher = None if matcher is None else _copy(matcher, lambda regex: regex)
        self.plan = on._channel.port.plan(self.function)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)

    def catch(self, handler: HookFunction) -> HookFunction:
        """Answer with `handler` when the hook fails. `next.error` says why it did."""
        self._on._check_open()
        if not callable(handler):
            raise TypeError(f".catch takes a function, not {type(handler).__name__}")
        if self.handler:
            raise TypeError(f'the hook on "{self.pattern}" already has a .catch handler')
        hook: RegisteredHook | None = self
        while hook:
            hook.handler = hook.handler or handler
            hook = hook._stacked_on
        self._on._changed()
        return handler

    def _spec(self) -> dict[str, Any]:
        matcher = self.matcher and _copy(self.matcher, lambda regex: {"$regex": regex.pattern})
        return {
            "pattern": self.pattern,
            "matcher": matcher,
            "generator": isasyncgenfunction(self.function),
            "catches": self.handler is not None,
            "detour": self.plan.detour,
            "fields": self.plan.fields,
            "result_fields": self.plan.result_fields,
            "patches": self.plan.patches,
            "decoded": True,
        } | ({"only_returns": True} if self.plan.only_returns else {})


class On:
    """Registers a hook, as `@on("tool.call", {"tool": "Bash"})` or `on("tool.call", hook)`.

    A matcher holds JSON and compiled regular expressions; every key that it names must hold.
    """

    def __init__(self, channel: Channel, in_session_start: Callable[[], bool]) -> None:
        self._channel = channel
        self._in_session_start = in_session_start
        self._hooks: list[RegisteredHook] = []
        self._loaded = False

    @overload
    def __call__(
        self, pattern: str, matcher: Matcher | None = None
    ) -> Callable[[HookFunction], RegisteredHook]: ...
    @overload
    def __call__(self, pattern: str, hook: HookFunction, /) -> RegisteredHook: ...
    @overload
    def __call__(
        self, pattern: str, matcher: Matcher | None, hook: HookFunction
    ) -> RegisteredHook: ...
    def __call__(self, pattern: str, matcher: Any = None, hook: Any = None) -> Any:
        self._check_open()
        if hook is None and callable(matcher):
            matcher, hook = None, matcher
        if not isinstance(pattern, str):
            raise TypeError('on() takes the name of an event first, as in @on("tool.call")')
        if matcher is not None and not isinstance(matcher, Mapping):
            raise TypeError(f'the matcher of on("{pattern}") must be a dict')
        add = partial(self._add, pattern, matcher)
        return add if hook is None else add(hook)

    def _add(self, pattern: str, matcher: Matcher | None, function: HookFunction) -> RegisteredHook:
        self._check_open()
        if not callable(function):
            raise TypeError(f'the hook of on("{pattern}") must be a function')
        hook = RegisteredHook(self, pattern, matcher, function)
        self._channel.encode(hook._spec(), f'the matcher of on("{pattern}")')
        self._hooks.append(hook)
        self._changed()
        return hook

    def _check_open(self) -> None:
        if self._loaded and not self._in_session_start():
            raise RuntimeError("on() works only inside register() or a running session.start hook")

    def _changed(self) -> None:
        if self._loaded:
            self._publish()

    def _publish(self) -> None:
        self._loaded = True
        table = self._channel.encode([hook._spec() for hook in self._hooks], "the table of hooks")
        self._channel.emit(f'["hooks",{table}]')


def _copy(node: Any, regex: Callable[[re.Pattern[str]], object], depth: int = 0) -> Any:
    if depth > _DEEPEST_MATCHER:
        raise ValueError("the matcher is nested too deeply")
    if isinstance(node, Mapping):
        return {key: _copy(item, regex, depth + 1) for key, item in node.items()}
    if isinstance(node, list | tuple):
        return [_copy(item, regex, depth + 1) for item in node]
    return regex(node) if isinstance(node, re.Pattern) else node
