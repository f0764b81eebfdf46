import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import time
from pathlib import Path

import openai
import pytest

from tools.echo_model import write_echo_model

CHAT = "/v1/chat/completions"


class Server:
    """A running `fresco serve` on a free loopback port."""

    def __init__(self, command, log, env=None, wait=True):
        self.log = log
        with log.open("wb") as errors:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=errors, env=os.environ | (env or {})
            )
        line = self.process.stdout.readline().decode()
        assert line.startswith("Listening on http://127.0.0.1:"), log.read_text()
        self.url = line.split()[-1]
        self.port = int(self.url.rsplit(":", 1)[1])
        self.client = openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="unused", max_retries=0, _strict_response_validation=True
        )
        if wait:
            self.wait_until(lambda: self.get("/health").status == 200)

    @staticmethod
    def wait_until(condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)

    def send(self, path, body=None, headers=None, method=None):
        """Returns the connection, with the response unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        with contextlib.suppress(ConnectionError):  # a refusal may come before the body is out
            payload = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method or ("GET" if body is None else "POST"), path, payload, headers or {})
        return connection

    @staticmethod
    def receive(connection):
        with contextlib.closing(connection):
            response = connection.getresponse()
            response.text = response.read().decode()
        if response.text and response.getheader("Content-Type") == "application/json":
            response.json = json.loads(response.text)
        return response

    def get(self, path, body=None, **options):
        return self.receive(self.send(path, body, **options))

    post = get

    @staticmethod
    def question(text="Hello!", **fields):
        """A body for either generating route."""
        return {"messages": [{"role": "user", "content": text}], "prompt": text, "max_tokens": 64, "seed": 1} | fields

    def ask(self, text="Hello!", **fields):
        return self.post(CHAT, self.question(text, **fields))

    def writes(self, output):
        """The fields that make the echo model write this, with its markers as special tokens."""
        tokens = self.post("/tokenize", {"content": output}).json["tokens"]
        return {"diffusion_seed_canvas": tokens, "temperature": 0, "seed": 1}

    def occupy(self, **fields):
        """On the probe model, which never settles, a request that runs until its connection is closed."""
        connection = self.send(CHAT, self.question(max_tokens=4096, max_denoising_steps=1024, n=128) | fields)
        self.wait_until(lambda: self.metric("requests_running") == 1)
        return connection

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def metric(self, name):
        found = re.search(rf"^fresco_{re.escape(name)} (\S+)$", self.get("/metrics").text, re.MULTILINE)
        return float(found[1]) if found else 0

    def status(self, name):
        """A number from the kernel's account of the process."""
        return int(re.search(rf"{name}:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1])

    def descriptors(self):
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def stop(self, code=0):
        self.client.close()
        self.process.terminate()
        self.process.communicate(timeout=60)
        assert self.process.returncode == code, self.log.read_text()


@pytest.fixture
def serve(fresco, tmp_path):
    """Starts servers. Each must still be sound at the end: under a sanitizer, a finding changes the exit code."""
    started = []

    def start(*args, command=(fresco.binary, "serve"), **options):
        started.append(Server([*command, "--port", "0", *args], tmp_path / f"log{len(started)}", **options))
        return started[-1]

    yield start
    for server in started:
        if server.process.returncode is None:
            server.stop()


@pytest.fixture
def demo(serve):
    return serve()


@pytest.fixture(scope="module")
def echo(fresco, tmp_path_factory):
    """A server whose model writes whatever canvas a request starts it from."""
    folder = tmp_path_factory.mktemp("echo")
    server = Server([fresco.binary, "serve", "--port", "0", "-m", write_echo_model(folder / "model")], folder / "log")
    yield server
    server.stop()


@pytest.fixture
def serve_probe(serve):
    return lambda *args: serve("-m", "tests/parity/probe-model", "--threads", "1", *args)
