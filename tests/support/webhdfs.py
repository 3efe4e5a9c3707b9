"""Stands in for HDFS: the WebHDFS calls that fsspec makes, over a folder.

It keeps the habits that matter. Data goes by way of a redirect, a rename onto an existing file
answers `false`, and a stranger is refused.
"""

import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

USER = "ann"


class WebHdfs(ThreadingHTTPServer):
    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = root
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def serve(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        path = self.server.root / unquote(url.path).removeprefix("/webhdfs/v1").lstrip("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if query.get("user.name") != USER:
            self.fail(403, "AccessControlException", "Permission denied: user=dr.who")
        elif query["op"] in ("OPEN", "CREATE", "APPEND") and "datanode" not in query:
            self.reply(307, b"", Location=f"http://{self.server.address}{self.path}&datanode=1")
        else:
            try:
                self.reply(*self.carry_out(query, path, body))
            except FileNotFoundError:
                self.fail(404, "FileNotFoundException", f"File does not exist: {url.path}")

    do_GET = do_PUT = do_POST = do_DELETE = serve  # noqa: N815

    def carry_out(self, query, path, body):
        match query["op"]:
            case "GETFILESTATUS":
                return 200, {"FileStatus": _status(path, "")}
            case "LISTSTATUS":
                named = [(p, p.name) for p in path.iterdir()] if path.is_dir() else [(path, "")]
                return 200, {"FileStatuses": {"FileStatus": [_status(*each) for each in named]}}
            case "OPEN":
                return 200, path.read_bytes()[int(query["offset"]) :][: int(query["length"])]
            case "CREATE":
                path.write_bytes(body)
                return 201, b""
            case "APPEND":
                path.write_bytes(path.read_bytes() + body)
                return 200, b""
            case "MKDIRS":
                path.mkdir(parents=True, exist_ok=True)
            case "DELETE":
                remove = shutil.rmtree if query.get("recursive") == "true" else Path.rmdir
                remove(path) if path.is_dir() else path.unlink()
            case "RENAME":
                target = self.server.root / query["destination"].lstrip("/")
                return 200, {"boolean": not target.exists() and bool(path.rename(target))}
            case _:
                return 400, b""
        return 200, {"boolean": True}

    def fail(self, code, exception, message):
        self.reply(code, {"RemoteException": {"exception": exception, "message": message}})

    def reply(self, code, content, **headers):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(code)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def _status(path, suffix):
    kind = "DIRECTORY" if path.is_dir() else "FILE"
    return {"pathSuffix": suffix, "type": kind, "length": path.stat().st_size}
