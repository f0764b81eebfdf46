import contextlib
import json
import time

import pytest

CHAT = "/v1/chat/completions"
MIB = 2**20


def padded(server, size):
    body = json.dumps(server.question(max_tokens=1)).encode()
    return body + b" " * (size - len(body))


def raw_exchange(server, request):
    with server.connect() as connection:
        connection.sendall(request)
        return connection.makefile("rb").read().decode()


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(("size", "status"), [(128 * MIB, 200), (128 * MIB + 1, 413)])
def test_the_body_limit_is_exact(demo, chunked, size, status):
    body = memoryview(padded(demo, size))
    sent = (body[at : at + MIB] for at in range(0, size, MIB)) if chunked else body
    reply = demo.post(CHAT, sent)
    assert reply.status == status and (status == 200 or "128 MiB" in reply.json["error"]["message"])


def test_a_length_that_lies(serve):
    server = serve("--timeout", "1")
    head = b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n{}"
    assert raw_exchange(server, head % 2**63).startswith("HTTP/1.1 413")
    assert "stalled" in raw_exchange(server, head % 100)


@pytest.mark.parametrize(
    "head", [b"GET /health\xff HTTP/1.1", b"GET /%ff HTTP/1.1", b"GET /health HTTP/1.1\r\nX: \xff", b"hello"]
)
def test_a_malformed_request_gets_a_json_error(serve, head):
    headers, body = raw_exchange(serve("--timeout", "1"), head + b"\r\n\r\n").split("\r\n\r\n")
    assert headers.startswith("HTTP/1.1 400") and json.loads(body)["error"]["message"]


def test_a_refusal_leaves_the_connection_open(demo):
    video = demo.question(messages=[{"role": "user", "content": [{"type": "video_url"}]}])
    with contextlib.closing(demo.send(CHAT, video)) as connection:
        first = connection.sock
        refused = connection.getresponse()
        assert refused.status == 400 and b"no audio or video" in refused.read()
        connection.request("POST", CHAT, json.dumps(demo.question()))
        assert connection.sock is first and connection.getresponse().status == 200


def test_an_unread_body_is_not_taken_for_a_request(serve):
    inner = b"GET /health HTTP/1.1\r\n\r\n"
    outer = b"POST /nowhere HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % len(inner)
    assert raw_exchange(serve("--timeout", "1"), outer + inner).count("HTTP/1.1 ") == 1


def test_idle_and_dripping_connections_neither_block_nor_last(serve):
    server = serve("--timeout", "2")
    idle = server.descriptors(), server.status("Threads")
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.connect()) for _ in range(500)]
        for connection in connections[::2]:
            connection.sendall(b"GET /health HTTP/1.1\r\nX: ")
        assert server.ask().status == 200

        def all_closed_despite_dripping():
            for connection in connections[::2]:
                with contextlib.suppress(OSError):
                    connection.send(b"x")
            time.sleep(0.2)
            return server.descriptors() <= idle[0] and server.status("Threads") <= idle[1]

        server.wait_until(all_closed_despite_dripping)


def test_deep_nesting(demo):
    brackets = "[" * 1_000_000
    assert "deeper than 128" in demo.post(CHAT, brackets).text

    def rendered(arguments):
        call = {"id": "1", "function": {"name": "f", "arguments": arguments}}
        return demo.post("/apply-template", {"messages": [{"role": "assistant", "tool_calls": [call]}]})

    assert brackets[:1000] in rendered(brackets[:1000]).json["prompt"]
    assert rendered(brackets).json["error"]["code"] == "context_length_exceeded"

    doubling = {f"d{i}": {"anyOf": [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(40)}
    schema = {"type": "object", "properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": doubling}
    shown = demo.post("/apply-template", demo.question(tools=[{"function": {"name": "f", "parameters": schema}}]))
    assert len(shown.json["prompt"]) < 64_000  # written out in full, it would have 2**40 parts


def test_ten_times_the_usual_gets_the_context_error(demo):
    tool = {"function": {"name": "f", "parameters": {"type": "object", "properties": {"a": {"type": "string"}}}}}
    call = {"id": "1", "function": {"name": "f", "arguments": json.dumps({"a": "x" * MIB})}}
    for fields in [
        {"tools": [tool] * 500},
        {"messages": [{"role": "user", "content": "Hello!"}] * 5000},
        {"messages": [{"role": "assistant", "tool_calls": [call]}]},
        {"messages": [{"role": "user", "content": "a" * 10 * MIB}]},
    ]:
        assert demo.ask(**fields).json["error"]["code"] == "context_length_exceeded"
