"""The framework walks its whole history at each step, so a run's results share one budget."""

from dataclasses import replace
from typing import Any

import anyio
from pydantic_ai.messages import ToolReturn
from pydantic_core import to_jsonable_python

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
        """The result that mods made of the `outputs` that they were shown, or its JSON text."""
        if any(result is getattr(each, "original", each) for each in outputs):
            return result
        if isinstance(result, ToolReturn):
            value = await self.admit(result.return_value, outputs)
            return result if value is result.return_value else replace(result, return_value=value)
        if not outgrows(result, outputs, _FEW_VALUES):
            return result
        async with self._one_at_a_time:
            # The values inside a model or a stand-in count for the tool too.
            try:
                given = to_jsonable_python(outputs, bytes_mode="base64", serialize_unknown=True)
            except ValueError:  # The framework could not have sent it either.
                given = outputs
            if not outgrows(result, given, _FEW_VALUES):
                return result
            if outgrows([*self._results, result], [*self._outputs, given], self._most):
                return as_text(result) if shown(result) is result else result  # A file is no text.
            self._results.append(result)
            self._outputs.append(given)
            return result
