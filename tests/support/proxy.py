"""An HTTP proxy in front of the tests' own MinIO, which loses and refuses requests on demand."""

import http.client
import http.server
import socket
import struct
import threading
from urllib.parse import parse_qs, urlsplit


class Proxy(http.server.ThreadingHTTPServer):
    """`fault(method, part)` may return "reset", "lose_answer" or a status. `parts` lists the parts that arrived."""

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.parts, self.fault = urlsplit(upstream).netloc, [], lambda method, part: None
        self.any_fault = lambda: None  # for requests outside multipart uploads
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Prints nothing, because connections are reset on purpose."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = parse_qs(urlsplit(self.path).query)
        part = int(query.get("partNumber", [0])[0])
        fault = self.server.fault(self.command, part) if "uploadId" in query else self.server.any_fault()
        if isinstance(fault, int):
            self.send_error(fault)
            return
        if fault != "reset":
            upstream = http.client.HTTPConnection(self.server.upstream)
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            content = answer.read()
            upstream.close()
            self.server.parts += [part] if part and answer.status == 200 else []
        if fault:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            return
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = forward

    def log_message(self, *arguments):
        pass
