"""Answers GET /X/Y with the arm of the spiral that the point lies on."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import model

EPOCHS, LAYERS = json.loads(Path(os.environ["MODEL_DIR"], "model.json").read_text())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        try:
            x, y = map(float, self.path.strip("/").split("/"))
        except ValueError:
            self.send_error(404, "ask for /X/Y")
            return
        odds = model.forward(LAYERS, x, y)[1]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            f"{json.dumps({'arm': odds.index(max(odds)), 'epochs': EPOCHS})}\n".encode()
        )


address = os.environ["MUSTER_LISTEN_HOST"], int(os.environ["MUSTER_PORT_HTTP"])
ThreadingHTTPServer(address, Handler).serve_forever()
