import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

REVISION = "5" * 40


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def answer(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def wanted(self):
        first, last = map(int, re.findall(r"\d+", self.headers.get("Range", f"0-{1 << 60}")))
        return self.server.files[self.path.rsplit("/", 1)[1]][first : last + 1]

    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers))
        if hub.meddle(self):
            return
        if self.path.endswith("/revision/main"):
            self.answer(200, json.dumps({"sha": REVISION}).encode())
        elif f"/tree/{REVISION}" in self.path:
            path, _, page = self.path.partition("?cursor=")
            entries, first = hub.entries(), int(page or 0)
            link = {"Link": f'<{hub.url}{path}?cursor={first + 3}>; rel="next"'} if first + 3 < len(entries) else {}
            self.answer(200, json.dumps(entries[first : first + 3]).encode(), **link)
        elif f"/resolve/{REVISION}/" in self.path:
            self.answer(206 if "Range" in self.headers else 200, self.wanted())
        else:
            self.answer(404)


class Hub(ThreadingHTTPServer):
    """A stand-in on loopback, which has the demo model under any name. `meddle` may answer a request in its place."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {path.name: path.read_bytes() for path in Path("models/demo").iterdir()} | {"README.md": b"Hello"}
        self.sizes = {}
        self.requests = []
        self.meddle = lambda request: False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up in these tests."""

    def entries(self):
        entries = [{"type": "directory", "path": "onnx", "size": 0, "oid": "0" * 40}]
        for name, data in self.files.items():
            entry = {"type": "file", "path": name, "size": self.sizes.get(name, len(data))}
            if name.endswith((".safetensors", ".gguf")):
                entries.append(entry | {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(data).hexdigest()}})
            else:
                entries.append(entry | {"oid": hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()})
        return entries


@pytest.fixture
def make_hub():
    hubs = []
    yield lambda: hubs.append(Hub()) or hubs[-1]
    for hub in hubs:
        hub.shutdown()
        hub.server_close()


@pytest.fixture
def hub(make_hub, home, monkeypatch):
    hub = make_hub()
    monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
    monkeypatch.setenv("HF_HUB_OFFLINE", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return hub


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("XDG_CACHE_HOME", "FRESCO_MODELS_DIR", "HF_HOME", "HF_HUB_CACHE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    for name in ("MLXCEL_MODELS_DIR", "MLXCEL_CACHE_DIR", "MLXCEL_DEFAULT_ORG"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def store(home):
    return home / ".cache/fresco/models"
