"""The agent's own tools. Those on files reach one flat folder, which no name can leave."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, StringConstraints, ValidationError

from modhost.tools import Tool

_MOST_FILES = 1_000
_FILE_CHARACTERS = 64_000

# No separator and no leading dot. 60 characters fit a file system's 255 bytes in any script.
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w .()-]*$", max_length=60)]


class ToolError(Exception):
    """Its message goes to the model."""


class FileTool(BaseModel, extra="forbid"):
    def run(self, workspace: Path) -> str:
        raise NotImplementedError


class ListFiles(FileTool):
    """List the files in the workspace."""

    def run(self, workspace: Path) -> str:
        return "\n".join(sorted(path.name for path in workspace.iterdir()))


class ReadFile(FileTool):
    """Read a text file in the workspace."""

    path: FileName

    def run(self, workspace: Path) -> str:
        with (workspace / self.path).open(encoding="utf-8", errors="replace", newline="") as file:
            text = file.read(_FILE_CHARACTERS + 1)
        if len(text) > _FILE_CHARACTERS:
            raise ToolError(f"{self.path} has over {_FILE_CHARACTERS:,} characters")
        return text


class WriteFile(FileTool):
    """Create or replace a text file in the workspace."""

    path: FileName
    content: Annotated[str, StringConstraints(max_length=_FILE_CHARACTERS)]

    def run(self, workspace: Path) -> str:
        file = workspace / self.path
        if not file.exists() and len(list(workspace.iterdir())) >= _MOST_FILES:
            raise ToolError(f"the workspace is full, at {_MOST_FILES:,} files")
        file.write_bytes(self.content.encode())
        return f"Wrote {self.path}."


class WriteMod(BaseModel, extra="forbid"):
    """Write a Python mod for this conversation: a rule on tool calls, or a new tool. It is checked,
    and loaded if the person approves. It defines `register(on)`, with hooks such as

        @on("tool.call", {"tool": "write_file"})
        async def guard(api, e, next):
            return {"deny": "why"} if e["path"] == "a.txt" else await next(e)
    """

    name: Annotated[str, StringConstraints(pattern=r"^[a-z][a-z0-9-]*$", max_length=30)]
    source: Annotated[str, StringConstraints(max_length=8_000)]


_ARGUMENTS: dict[str, type[BaseModel]] = {
    "list_files": ListFiles,
    "read_file": ReadFile,
    "write_file": WriteFile,
    "write_mod": WriteMod,
}
TOOLS = tuple(
    Tool(name, tool.__doc__ or "", tool.model_json_schema()) for name, tool in _ARGUMENTS.items()
)


def parse(name: str, arguments: dict[str, Any]) -> BaseModel:
    """The arguments are checked here, below the mods, which may have changed them."""
    if name not in _ARGUMENTS:
        raise ToolError(f"there is no tool named {name!r:.80}")
    try:
        return _ARGUMENTS[name].model_validate(arguments)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise ToolError("; ".join(faults)) from None


def run_file_tool(tool: FileTool, workspace: Path) -> str:
    """This blocks."""
    try:
        return tool.run(workspace)
    except OSError as error:
        raise ToolError(error.strerror) from None  # Its full text would show the server's paths.
