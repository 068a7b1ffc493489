"""A scheduler extender that changes nothing and remembers what it was shown."""

from __future__ import annotations

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tools.parity.casefile import Json


class Extender(ThreadingHTTPServer):
    """Keeps each pod's first feasible nodes and first preemption candidates, by pod uid."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.feasible: dict[str, list[str]] = {}
        self.candidates: dict[str, Json] = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def config(self) -> Json:
        return {
            "urlPrefix": f"http://127.0.0.1:{self.server_port}",
            "filterVerb": "filter",
            "preemptVerb": "preempt",
            "nodeCacheCapable": True,
            "httpTimeout": "60s",
        }

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Extender
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/filter":
            field, seen = "NodeNames", self.server.feasible
        else:
            field, seen = "NodeNameToMetaVictims", self.server.candidates
        seen.setdefault(request["Pod"]["metadata"]["uid"], request[field])
        try:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({field: request[field]}).encode())
        except ConnectionError:
            pass  # the scheduler was stopped in the middle of a retry

    def log_message(self, *_: object) -> None:
        pass
