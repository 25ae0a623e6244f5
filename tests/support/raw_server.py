"""An MCP server with no library, which replies to a call with whatever bytes it is asked to."""

import json
import os
import sys
import time


def send(data):
    sys.stdout.buffer.write(data + b"\n")
    sys.stdout.buffer.flush()


def result_for(request):
    if request["method"] == "initialize":
        return {"capabilities": {"tasks": {"requests": {"tools": {"call": {}}}}, "logging": {}}}
    if request["method"] == "tools/list":
        tool = {"inputSchema": {"type": "object"}, "execution": {"taskSupport": "optional"}}
        return {"tools": [{"name": name} | tool for name in ("heard", "plain", "hidden")]}
    if request["method"] == "resources/read":
        return {"contents": [{"uri": "a://b", "text": "x" * (9 << 20)}]}
    arguments = request.get("params", {}).get("arguments", {})
    facts = {"id": request["id"], "pid": os.getpid(), "size": len(arguments.get("text", ""))}
    return {"content": [{"type": "text", "text": arguments.get("text") or json.dumps(facts)}]}


for line in sys.stdin.buffer:
    request = json.loads(line)
    arguments = request.get("params", {}).get("arguments", {})
    if "exit" in arguments:
        sys.exit(3)
    if "raw" in arguments:
        send(arguments["raw"].replace("$ID", json.dumps(request["id"])).encode("latin-1"))
    if "id" in request and ("raw" not in arguments or "proper" in arguments):
        reply = {"jsonrpc": "2.0", "id": request["id"], "result": result_for(request)}
        send(json.dumps(reply).encode())
if "--linger" in sys.argv:
    time.sleep(60)
