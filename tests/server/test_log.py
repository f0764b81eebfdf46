import json
import socket

CHAT = "/v1/chat/completions"


def test_each_refusal_has_a_line_without_the_clients_text(serve):
    server = serve("--api-key", "key")
    key = {"X-Api-Key": "key"}
    schema = {"type": "object", "properties": {"private": {"contains": {}}}}
    formatted = {"type": "json_schema", "json_schema": {"schema": schema}}
    server.post(CHAT, server.question(temperature="private"), headers=key)
    server.post(CHAT, server.question(response_format=formatted), headers=key)
    server.post(CHAT, server.question(), headers={"X-Api-Key": "private"})
    server.get("/private")
    server.get("/v1/models/private", headers=key)
    with server.connect() as connection:
        connection.sendall(b"private\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 400"
    server.stop()
    assert [line for line in server.log.read_text().splitlines() if "refused" in line] == [
        "/v1/chat/completions refused with 400, for the field temperature",
        "/v1/chat/completions refused with 400, for the field response_format",
        "/v1/chat/completions refused with 401 invalid_api_key",
        "A request refused with 404 unknown_url",
        "A request refused with 404 model_not_found",
        "A request refused with 400",
    ]
    assert "private" not in server.log.read_text()


def test_a_reply_is_logged_with_its_cached_tokens(demo):
    usage = [demo.ask("apple river stone " * 40, max_tokens=1).json["usage"] for _ in range(2)][-1]
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    assert cached > 0
    demo.wait_until(lambda: f"a prompt of {usage['prompt_tokens']}, {cached} of them cached" in demo.log.read_text())


def test_a_reply_that_was_not_taken_is_not_completed(demo):
    body = json.dumps(demo.question("Count to 150.", max_tokens=200, logprobs=True, top_logprobs=20))
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        client.connect(("127.0.0.1", demo.port))
        client.sendall(f"POST {CHAT} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        assert client.recv(12) == b"HTTP/1.1 200"
    demo.wait_until(lambda: "did not take the reply" in demo.log.read_text())
    assert "completed" not in demo.log.read_text()
