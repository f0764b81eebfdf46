"""What many clients can make the server spend together."""

import base64
import io
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

CHAT = "/v1/chat/completions"
MIB = 2**20
CAPPED = ("bash", "-c", 'ulimit -c 0 -v 1000000; exec "$@"', "-")


def chat(content="Hello!", **fields):
    return CHAT, {"messages": [{"role": "user", "content": content}], "max_tokens": 8} | fields


def picture(image, trailing_bytes=0):
    file = io.BytesIO()
    image.save(file, "PNG")
    data = base64.b64encode(file.getvalue() + bytes(trailing_bytes)).decode()
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}


def formatted(schema):
    return chat(response_format={"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}})


def strict_tools(count):
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}}
    return [{"function": {"name": f"t{i}", "parameters": parameters, "strict": True}} for i in range(count)]


def nested(depth):
    return [nested(depth - 1)] if depth else 0


# A request just under each limit that the manual states.
AT_THE_LIMIT = {
    "body": lambda: chat("a" * (128 * MIB - 200)),
    "JSON depth": lambda: chat(unused=nested(127)),
    "JSON values": lambda: (CHAT, {"messages": [{"role": "user", "content": "hi"}] * 333_000}),
    "token ids": lambda: ("/detokenize", {"tokens": [600] * 999_000}),
    "prompt": lambda: ("/v1/completions", {"prompt": [600] * 8180, "max_tokens": 1}),
    "text to tokenize": lambda: ("/tokenize", {"content": "th" * 2 * MIB, "with_pieces": True}),
    "prediction": lambda: chat(enable_thinking=False, prediction={"type": "content", "content": "th" * 2 * MIB}),
    "pixels": lambda: chat([picture(Image.new("1", (13400, 13400)))]),
    "image file": lambda: chat([picture(Image.new("RGB", (8, 8)), 64 * MIB - 1000)]),
    "images": lambda: chat([picture(Image.new("RGB", (8, 8), (i, 0, 0))) for i in range(256)]),
    "schema": lambda: formatted({"enum": [f"{i * 7919:08x}" for i in range(87_000)]}),
    "compiling": lambda: chat(regex="(a|b)*a(a|b){15}"),
    "strict tools": lambda: chat(tools=strict_tools(500)),
    "stop strings": lambda: chat(stop=[f"{i:1024}" for i in range(64)]),
    "choices": lambda: (
        "/v1/completions",
        {"prompt": [2], "n": 128, "logprobs": 20, "max_tokens": 1, "mode": "autoregressive"},
    ),
}


def at_once(server, clients, path, body):
    data = json.dumps(body).encode()
    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(lambda _: server.post(path, data), range(clients)))


@pytest.fixture(scope="session")
def plain_allocator(fresco):
    if b"san.so" in subprocess.run(["ldd", fresco.binary], capture_output=True).stdout:
        pytest.skip("a sanitizer changes what the process takes")


@pytest.mark.parametrize("limit", AT_THE_LIMIT)
def test_32_clients_at_a_limit_do_not_end_a_capped_server(plain_allocator, fresco, serve, limit):
    server = serve("--device", "cpu", "--threads", "2", command=(*CAPPED, fresco.binary, "serve"))
    replies = at_once(server, 32, *AT_THE_LIMIT[limit]())
    assert {reply.status for reply in replies} <= {200, 400, 413, 503}
    assert server.ask().status == 200
    server.wait_until(lambda: server.metric("request_memory_bytes") == 0)


@pytest.mark.parametrize("limit", AT_THE_LIMIT)
def test_what_is_counted_covers_what_is_taken(plain_allocator, serve, limit):
    server = serve("--device", "cpu", "--threads", "2", "--request-memory", "0.25")
    assert server.ask().status == 200
    before = server.status("VmHWM")
    at_once(server, 4, *AT_THE_LIMIT[limit]())
    assert (server.status("VmHWM") - before) * 1024 < 256 * MIB


def test_a_request_that_could_never_fit_is_told_so(serve):
    server = serve("--request-memory", "0.01")
    for path, body in [
        ("/tokenize", {"content": "a" * MIB}),
        chat([picture(Image.new("1", (2000, 2000)))]),
        chat(regex="(a|b)*a(a|b){13}"),
        chat("Count to 150.", max_tokens=600, n=4, logprobs=True, top_logprobs=20),
    ]:
        reply = server.post(path, body)
        assert reply.status == 413 and "raise --request-memory" in reply.json["error"]["message"]
    assert server.ask().status == 200


def test_large_requests_wait_for_each_other_and_small_ones_pass(serve):
    server = serve("--request-memory", "0.1", "--timeout", "60")
    large = "/tokenize", {"content": "a" * MIB}
    with server.connect() as uploading:
        uploading.sendall(b"POST /tokenize HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (89 * MIB))
        server.wait_until(lambda: server.metric("request_memory_bytes") == 89 * MIB)
        refused = server.post(*large)
        assert (refused.status, refused.getheader("Retry-After")) == (503, "1")
        assert server.ask().status == 200
    server.wait_until(lambda: server.metric("request_memory_bytes") == 0)
    assert server.post(*large).status == 200
