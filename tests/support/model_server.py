"""A scripted model behind a loopback Chat Completions endpoint.

It calls `lookup` once, and then answers with a secret that it cuts across chunks.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "sk-" + "a1B2" * 8
ANSWER = f"{'Let me think about that. ' * 8}The key is {SECRET}, as I recall. That is all."
USAGE = {"prompt_tokens": 30, "completion_tokens": 7, "total_tokens": 37}


def _deltas(request):
    if request["messages"][-1]["role"] == "tool":
        return [{"content": ANSWER[at : at + 9]} for at in range(0, len(ANSWER), 9)]
    call = {"id": f"call-{len(request['messages'])}", "type": "function", "index": 0}
    return [
        {"content": "Looking."},
        {"tool_calls": [call | {"function": {"name": "lookup", "arguments": '{"user"'}}]},
        {"tool_calls": [{"index": 0, "function": {"arguments": ': "ada"}'}}]},
    ]


def _whole(deltas):
    message = {"role": "assistant", "content": "".join(d.get("content", "") for d in deltas)}
    if pieces := [piece for delta in deltas for piece in delta.get("tool_calls", ())]:
        arguments = "".join(piece["function"]["arguments"] for piece in pieces)
        message["tool_calls"] = [
            pieces[0] | {"function": {"name": "lookup", "arguments": arguments}}
        ]
    return message


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        deltas, head = _deltas(request), {"id": "r1", "created": 1, "model": request["model"]}
        ending = {
            "index": 0,
            "finish_reason": "tool_calls" if "tool_calls" in deltas[-1] else "stop",
        }
        if request.get("stream"):
            choices = [{"index": 0, "delta": {"role": "assistant"} | each} for each in deltas]
            events = [{"choices": [each]} for each in (*choices, ending | {"delta": {}})]
            events.append({"choices": [], "usage": USAGE})
            head["object"], kind = "chat.completion.chunk", "text/event-stream"
            body = "".join(f"data: {json.dumps(head | each)}\n\n" for each in events)
            body += "data: [DONE]\n\n"
        else:
            head["object"], kind = "chat.completion", "application/json"
            choice = ending | {"message": _whole(deltas)}
            body = json.dumps(head | {"choices": [choice], "usage": USAGE})
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def model_server(handler=_Handler):
    """Its `requests` are what the model was sent."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
