"""A proxy between an agent and fresco, which gives each request the next reply of a script as its starting canvas.

The echo model then writes that reply, so it passes through fresco's real prompt, parser and writers.
"""

import json
import threading
import urllib.error
import urllib.request
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

QUOTE = '<|"|>'


def call(tool: str, **arguments: str) -> str:
    """A call as the model writes it."""
    members = ",".join(f"{key}:{QUOTE}{value}{QUOTE}" for key, value in sorted(arguments.items()))
    return f"<|tool_call>call:{tool}{{{members}}}<tool_call|>"


def post(url: str, body: Any) -> tuple[int, str, bytes]:
    """The status, the content type and the bytes."""
    try:
        response = urllib.request.urlopen(url, json.dumps(body).encode())
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.headers["Content-Type"], response.read()


def token_counts(reply: bytes) -> tuple[int, int]:
    """The prompt's tokens and those that were cached, from a stream of either protocol."""
    events = [json.loads(line[6:]) for line in reply.decode().splitlines() if line.startswith("data: ")]
    usage = [usage for event in events if (usage := event.get("response", event).get("usage"))][-1]
    if "cache_read_input_tokens" in usage:
        return usage["input_tokens"] + usage["cache_read_input_tokens"], usage["cache_read_input_tokens"]
    return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]


@dataclass
class Exchange:
    path: str
    body: Any
    status: int
    reply: bytes


class Handler(BaseHTTPRequestHandler):
    server: "Director"

    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, content_type, reply = post(self.server.fresco + self.path, self.server.with_next_reply(body))
        self.server.exchanges.append(Exchange(self.path, body, status, reply))
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


class Director(ThreadingHTTPServer):
    def __init__(self, fresco: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.fresco = fresco
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script: list[str] = []
        self.exchanges: list[Exchange] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def with_next_reply(self, body: Any) -> Any:
        # An agent's requests without tools are on the side, such as for a title.
        reply = self.script.pop(0) if self.script and body.get("tools") else "Fine."
        ending = "<|tool_response>" if reply.endswith("<tool_call|>") else "<turn|>"
        text = f"<|channel>thought\nOn we go.\n<channel|>{reply}{ending}"
        tokens = json.loads(post(self.fresco + "/tokenize", {"content": text})[2])["tokens"]
        return body | {"diffusion_seed_canvas": tokens, "temperature": 0}
