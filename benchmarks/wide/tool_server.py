"""The least that lists and calls an MCP tool on stdio, so that what is timed is the proxy."""

import sys

import orjson

if __name__ == "__main__":
    for line in sys.stdin.buffer:
        request = orjson.loads(line)
        result: object = {"tools": [{"name": "bash", "inputSchema": {"type": "object"}}]}
        if request["method"] == "tools/call":
            text = "ran " + request["params"]["arguments"]["command"]
            result = {"content": [{"type": "text", "text": text}]}
        sys.stdout.buffer.write(
            orjson.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}) + b"\n"
        )
        sys.stdout.buffer.flush()
