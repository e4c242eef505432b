"""A stand-in for an OpenAI-compatible provider. Each of its models is a function that the test supplies."""

import contextlib
import http.server
import json
import threading
import time


def says(text="Hello there.", finish_reason="stop", **delta):
    """The chunks of one reply."""
    return [{"delta": {"content": text, **delta}}, {"delta": {}, "finish_reason": finish_reason}]


class Refusal(Exception):
    """Makes the provider answer with an HTTP error."""

    def __init__(self, status, message="no", **headers):
        self.status, self.message, self.headers = status, message, headers


def hangs(body):
    """Sends keep-alive comments for a minute, and no text."""
    for _ in range(600):
        yield None
        time.sleep(0.1)


class Provider(http.server.ThreadingHTTPServer):
    """A model takes a request's body and returns its chunks, with None for a keep-alive comment, or raises Refusal."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.models, self.bodies, self.url = {}, [], f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def serve(self, name, model):
        """Adds or replaces a model. Returns the URL to submit."""
        self.models[name] = model
        return f"{self.url}/v1#{name}"

    def asked(self, name):
        """The bodies of the requests that a model has received."""
        return [body for body in self.bodies if body["model"] == name]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self._start(200, "application/json", {})
        self.wfile.write(json.dumps({"data": [{"id": name} for name in self.server.models]}).encode())

    def do_POST(self):
        self.server.bodies.append(body := json.loads(self.rfile.read(int(self.headers["content-length"]))))
        try:
            choices = self.server.models[body["model"]](body)
        except Refusal as refusal:
            self._start(refusal.status, "application/json", refusal.headers)
            self.wfile.write(json.dumps({"error": {"message": refusal.message}}).encode())
            return
        self._start(200, "text/event-stream" if body.get("stream") else "application/json", {})
        with contextlib.suppress(ConnectionError):
            for choice in choices:
                if body.get("stream"):
                    self.wfile.write(
                        f"data: {json.dumps({'choices': [choice]})}\n\n".encode() if choice else b": wait\n\n"
                    )
                elif not choice:
                    self.wfile.write(b" ")
                elif choice["delta"]:
                    self.wfile.write(json.dumps({"choices": [{"message": choice["delta"]}]}).encode())

    def _start(self, status, kind, headers):
        self.send_response(status)
        for name, value in (headers | {"content_type": kind}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def log_message(self, *arguments):
        pass
