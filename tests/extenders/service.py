"""An extender for tests. It knows nothing of which scheduler calls it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Service(ThreadingHTTPServer):
    """Each keyword is a verb and its answer: JSON, bytes, an HTTP status, or a function that makes
    one of these from the request."""

    def __init__(self, tls=None, **verbs):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}/x"
        self.verbs, self.calls, self.closing = verbs, [], threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def config(self, **fields):
        verbs = {f"{verb}Verb": verb for verb in self.verbs}
        return {"urlPrefix": f"{self.url}/", "weight": 1, **verbs, **fields}

    def asked(self, verb):
        return [request for called, request in self.calls if called == verb]

    def hang(self, request):
        self.closing.wait()
        return {}

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


def names(request):
    if request["NodeNames"] is not None:
        return request["NodeNames"]
    return [node["metadata"]["name"] for node in request["Nodes"]["items"]]


def keeping(request, wanted, **more):
    """A filter's reply, in the form that it was asked in."""
    if request["NodeNames"] is not None:
        return {"NodeNames": [name for name in names(request) if name in wanted], **more}
    items = [node for node in request["Nodes"]["items"] if node["metadata"]["name"] in wanted]
    return {"Nodes": {"items": items}, **more}


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_POST(self):
        assert self.headers["Content-Type"] == "application/json"
        verb = self.path.removeprefix("/x/")
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((verb, request))
        answer = self.server.verbs[verb]
        answer = answer(request) if callable(answer) else answer
        try:
            self.send_response(answer if isinstance(answer, int) else 200)
            self.end_headers()
            self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())
        except ConnectionError:
            pass  # The caller has given up.

    def log_message(self, *_):
        pass
