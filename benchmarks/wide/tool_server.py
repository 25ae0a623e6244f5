"""The least that answers MCP's `tools/call` on stdio, so that what is timed is the proxy."""

import sys

import orjson

if __name__ == "__main__":
    for line in sys.stdin.buffer:
        request = orjson.loads(line)
        text = "ran " + request["params"]["arguments"]["command"]
        result = {"content": [{"type": "text", "text": text}]}
        sys.stdout.buffer.write(
            orjson.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}) + b"\n"
        )
        sys.stdout.buffer.flush()
