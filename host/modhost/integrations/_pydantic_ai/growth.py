"""The framework walks its whole history at each step, so a run's results share one budget."""

from dataclasses import replace
from typing import Any

import anyio
from pydantic_ai.messages import ToolReturn

from modhost.integrations._pydantic_ai.outputs import shown
from modhost.tools import as_text, outgrows

_FEW_VALUES = 16


class GrownResults:
    """One run's, while they are within `most` added values together."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._one_at_a_time = anyio.Lock()  # Parallel calls would all end in one turn of the loop.
        self._results: list[Any] = []
        self._outputs: list[Any] = []

    async def admit(self, result: Any, outputs: list[Any]) -> Any:
        """The result that mods made of the tool's `outputs`, or its JSON text."""
        if any(result is each for each in outputs):
            return result
        if isinstance(result, ToolReturn):
            values = [getattr(each, "return_value", each) for each in outputs]
            return replace(result, return_value=await self.admit(result.return_value, values))
        if not outgrows(result, outputs, _FEW_VALUES):
            return result
        async with self._one_at_a_time:
            if not outgrows([*self._results, result], [*self._outputs, outputs], self._most):
                self._results.append(result)
                self._outputs.append(outputs)
                return result
            has_files = shown(outputs) is not outputs
            return result if has_files else as_text(result)
