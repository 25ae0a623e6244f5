"""A scripted model behind a loopback endpoint in the form of Anthropic's Messages API.

Like the real one, it refuses a history with altered thinking, an empty text or an unanswered call.
"""

import json
import zlib
from http.server import BaseHTTPRequestHandler

_PIECE = 9
_FIELDS = {
    "text": {"text", "citations"},
    "thinking": {"thinking", "signature"},
    "redacted_thinking": {"data"},
    "tool_use": {"id", "name", "input", "caller"},
    "server_tool_use": {"id", "name", "input", "caller"},
    "tool_result": {"tool_use_id", "content", "is_error"},
    "web_search_tool_result": {"tool_use_id", "content", "caller"},
}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def thinking(words):
    return {"type": "thinking", "thinking": words, "signature": str(zlib.crc32(words.encode()))}


def use(id, name, **input):
    return {"type": "tool_use", "id": id, "name": name, "input": input}


def blocks_of(message):
    content = message["content"]
    return [text(content)] if isinstance(content, str) else content


def _faults(request):
    waiting = set()
    for message in request["messages"]:
        if not (blocks := blocks_of(message)):
            yield "a message is empty"
        if waiting != {b["tool_use_id"] for b in blocks if b["type"] == "tool_result"}:
            yield "calls and results do not pair up"
        waiting = {b["id"] for b in blocks if b["type"] == "tool_use"}
        for block in blocks:
            if extra := set(block) - _FIELDS[block["type"]] - {"type", "cache_control"}:
                yield f"a {block['type']} block has {extra}"
            if block["type"] == "text" and not block["text"].strip():
                yield "a text is empty"
            if block["type"] == "thinking" and block != thinking(block.get("thinking", "")):
                yield "thinking does not match its signature"


def _deltas(block):
    """The block as it starts, and what is then added to it."""

    def cut(kind, field, whole):
        places = range(0, len(whole), _PIECE)
        return [{"type": kind, field: whole[at : at + _PIECE]} for at in places]

    match block["type"]:
        case "text":
            cited = [{"type": "citations_delta", "citation": c} for c in block.get("citations", ())]
            start = text("", citations=[]) if cited else text("")
            return start, cited + cut("text_delta", "text", block["text"])
        case "thinking":
            signed = {"type": "signature_delta", "signature": block["signature"]}
            pieces = cut("thinking_delta", "thinking", block["thinking"])
            return block | {"thinking": "", "signature": ""}, [*pieces, signed]
        case "tool_use" | "server_tool_use":
            whole = json.dumps(block["input"]) if block["input"] else ""
            first = {"type": "input_json_delta", "partial_json": ""}
            return block | {"input": {}}, [first, *cut("input_json_delta", "partial_json", whole)]
    return block, []


def _events(reply):
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        start, deltas = _deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": reply["usage"]}
    yield {"type": "message_stop"}


class MessagesHandler(BaseHTTPRequestHandler):
    """Answers with the next list of blocks in the server's `replies`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        if faults := list(_faults(request)):
            error = {"type": "invalid_request_error", "message": "; ".join(faults)}
            return self._send(400, json.dumps({"type": "error", "error": error}))
        content = self.server.replies.pop(0)
        reasons = {"tool_use": "tool_use", "web_search_tool_result": "pause_turn"}
        reply = {
            "id": f"msg_{len(self.server.requests)}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": content,
            "stop_reason": reasons.get(content[-1]["type"], "end_turn"),
            "stop_sequence": None,
            "usage": {"input_tokens": 30, "output_tokens": 7, "cache_read_input_tokens": 100},
        }
        if not request.get("stream"):
            return self._send(200, json.dumps(reply))
        events = (f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in _events(reply))
        return self._send(200, "".join(events), "text/event-stream")

    def _send(self, status, body, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass
