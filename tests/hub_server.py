"""As much of the Hugging Face hub as a dataset download needs, on loopback."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REVISION = "c0ffee" + "0" * 34


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories = {}  # name -> {path: bytes}
        self.refused = set()  # paths that answer 403
        self.served = []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        match = re.fullmatch(
            r"(/api)?/datasets/([^/]+/[^/]+)(?:/(\w+)/[^/]+/?(.*))?", unquote(urlsplit(self.path).path)
        )
        files = self.server.repositories.get(match[2]) if match else None
        if files is None:
            return self._answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        if match[3] == "tree":
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": _tag(data)} for name, data in files.items()
            ]
            return self._answer(200, json.dumps(tree).encode())
        if match[1]:
            info = {"id": match[2], "sha": REVISION, "siblings": [{"rfilename": name} for name in files]}
            return self._answer(200, json.dumps(info).encode())
        if self.command == "GET":
            if match[4] in self.server.refused:
                return self._answer(403, b"{}")
            self.server.served.append(match[4])
        return self._answer(200, files[match[4]], {"X-Repo-Commit": REVISION, "ETag": f'"{_tag(files[match[4]])}"'})

    do_HEAD = do_GET

    def _answer(self, status, body, headers=None):
        self.send_response(status)
        for key, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _tag(data):
    return hashlib.sha1(data).hexdigest()
