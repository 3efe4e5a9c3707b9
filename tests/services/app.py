"""A service that does nothing to help: it dies at SIGTERM, with whatever it has in hand."""

import os
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

VERSION, NAME = os.environ["VERSION"], os.environ["MUSTER_ATTEMPT_ID"]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        ill = VERSION == "ill" or Path(f"ill-{NAME}").exists()
        self.answer(500 if ill else 200, b"")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/hold":
            Path("holding").write_text(f"{NAME}\n")
            while not Path("release").exists():
                time.sleep(0.02)
        time.sleep(0.02)  # so that some request is in hand at any moment
        self.answer(200, body)

    def answer(self, status, body):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Version": VERSION, "Task": NAME}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if VERSION == "broken":
    raise SystemExit("cannot load the model")
address = os.environ["MUSTER_LISTEN_HOST"], int(os.environ["MUSTER_PORT_HTTP"])
ThreadingHTTPServer(address, Handler).serve_forever()
