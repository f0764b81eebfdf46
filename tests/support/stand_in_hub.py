"""A stand-in for the Hugging Face hub, and a home folder of its own for each test that uses it."""

import hashlib
import itertools
import json
import re
import ssl
import struct
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

VARIABLES = [
    *("XDG_CACHE_HOME", "FRESCO_MODELS_DIR", "MLXCEL_MODELS_DIR", "MLXCEL_CACHE_DIR", "MLXCEL_DEFAULT_ORG"),
    *("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_DISABLE_IMPLICIT_TOKEN"),
    *("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR"),
]


def gguf(value=1.0):
    """A sound GGUF file of one tensor, which is no model that runs."""
    header = b"GGUF" + struct.pack("<IQQ", 3, 1, 0) + struct.pack("<Q1sIQIQ", 1, b"t", 1, 64, 0, 0)
    return header.ljust(64, b"\0") + struct.pack("<f", value) * 64


def files_in(folder):
    """The contents of a model's folder, without the store's own hidden files."""
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if not path.name.startswith(".")}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def answer(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)
        return True

    def wanted(self):
        first, last = map(int, re.findall(r"\d+", self.headers.get("Range", f"0-{1 << 60}")))
        return self.server.files[self.path.rsplit("/", 1)[1]][first : last + 1]

    def is_for_a_header(self):
        """A download asks for whole pieces of 64 MiB, or for the rest of one. A preview asks for the two parts of a header."""
        is_part = re.fullmatch(r"bytes=(0-7|8-\d+)", self.headers.get("Range", ""))
        return is_part and self.path.endswith(".safetensors") and self.headers["User-Agent"] == "fresco"

    def do_GET(self):
        hub = self.server
        if self.is_for_a_header():
            self.answer(206, self.wanted())
            return
        hub.requests.append((self.path, self.headers))
        if hub.meddle(self):
            return
        if self.path.endswith("/revision/main"):
            self.answer(200, json.dumps({"sha": hub.revision}).encode())
        elif f"/tree/{hub.revision}" in self.path:
            path, _, page = self.path.partition("?cursor=")
            entries, first = hub.entries(), int(page or 0)
            link = {"Link": f'<{hub.url}{path}?cursor={first + 3}>; rel="next"'} if first + 3 < len(entries) else {}
            self.answer(200, json.dumps(entries[first : first + 3]).encode(), **link)
        elif f"/resolve/{hub.revision}/" in self.path:
            self.answer(206 if "Range" in self.headers else 200, self.wanted())
        else:
            self.answer(404)


class Hub(ThreadingHTTPServer):
    """A stand-in on loopback, which has the demo model under any name. `meddle` may answer a request in its place.

    Requests for the header of a safetensors file are neither recorded nor meddled with.
    """

    request_queue_size = 32  # a download opens eight connections at once

    def __init__(self, port=0, certificate=None):
        super().__init__(("127.0.0.1", port), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.parent.parent / "key.pem")
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.revision = "5" * 40
        self.files = {path.name: path.read_bytes() for path in Path("models/demo").iterdir()} | {"README.md": b"Hello"}
        self.sizes = {}
        self.requests = []
        self.meddle = lambda request: False
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, request, client_address):
        """Clients hang up in these tests."""

    def fetched(self, name="model.safetensors"):
        """The ranges of a file that were asked for."""
        return [headers["Range"] for path, headers in self.requests if path.endswith("/" + name)]

    def fail(self, name=None):
        """Answers 404 for this file from now on, and for no other. A GGUF file still gives its preview."""
        refuses = itertools.cycle([not str(name).endswith(".gguf"), True])
        self.meddle = lambda request: request.path.endswith(f"/{name}") and next(refuses) and request.answer(404)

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
    yield lambda **options: hubs.append(Hub(**options)) or hubs[-1]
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
    for name in VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def store(home):
    return home / ".cache/fresco/models"


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """For 127.0.0.1, signed by itself. It lies alone in a folder that OpenSSL can search, and its key lies above."""
    folder = tmp_path_factory.mktemp("tls")
    file = folder / "certs/hub.pem"
    file.parent.mkdir()
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", folder / "key.pem"]
    name = ["-subj", "/CN=stand-in", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", "req", "-x509", *key, *name, "-out", file], check=True, capture_output=True)
    subprocess.run(["openssl", "rehash", file.parent], check=True)
    return file
