"""A chat-completions server on this machine, whose answers a test decides."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextmanager
def chat_server(answer):
    """`answer(request)` gives a reply's text, a status, a status and body, or a body as bytes."""
    seen = SimpleNamespace(requests=[], keys=set(), answer=answer)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.requests.append(request)
            seen.keys.add(key := self.headers["Authorization"])
            status, body = 200, seen.answer(request)
            if isinstance(body, tuple):
                status, body = body
            elif isinstance(body, int):  # OpenAI's errors quote the key too
                status, body = body, {"error": {"message": f"refused {key}"}}
            elif isinstance(body, str):
                choice = {"message": {"content": body}, "finish_reason": "stop"}
                body = {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(data)))
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

        def handle_error(self, *_):  # a client that timed out has hung up
            pass

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        seen.url = f"http://127.0.0.1:{server.server_port}/v1"
        try:
            yield seen
        finally:
            server.shutdown()
