CHAT = "/v1/chat/completions"


def test_a_foreign_host_is_refused_until_allowed(serve):
    def statuses(server):
        hosts = ["rebound.invalid", "Box.invalid:8080", "localhost:1", "[::1]:80", "127.0.0.1.invalid"]
        return [server.get("/v1/models", headers={"Host": host}).status for host in hosts]

    assert statuses(serve()) == [403, 403, 200, 200, 403]
    assert statuses(serve("--allow-host", "box.invalid")) == [403, 200, 200, 200, 403]


def test_a_foreign_origin_is_refused_until_allowed(serve):
    page = {"Origin": "https://page.invalid", "Content-Type": "text/plain"}
    closed = serve()
    refused = closed.post(CHAT, closed.question(), headers=page)
    assert (refused.status, refused.getheader("Access-Control-Allow-Origin")) == (403, None)
    assert closed.post(CHAT, closed.question(), headers={"Origin": closed.url}).status == 200

    opened = serve("--allow-origin", "https://page.invalid/", "--api-key", "key")
    preflight = opened.get(CHAT, method="OPTIONS", headers=page | {"Access-Control-Request-Headers": "authorization"})
    assert (preflight.status, preflight.getheader("Access-Control-Allow-Headers")) == (200, "authorization")
    for key, status in [("key", 200), ("other", 401)]:
        reply = opened.post(CHAT, opened.question(), headers=page | {"X-Api-Key": key})
        assert (reply.status, reply.getheader("Access-Control-Allow-Origin")) == (status, page["Origin"])
    assert opened.get("/health", headers={"Origin": "https://page.invalid.other"}).status == 403


def test_keys(serve, tmp_path):
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbffirst-secret\r\n# comment\r\n\r\n second-secret \r\n")
    server = serve("--api-key-file", tmp_path / "keys", env={"LLAMA_API_KEY": "third-secret"})

    def outcome(headers):
        reply = server.post(CHAT, server.question("private words"), headers=headers)
        return reply.json["error"]["code"] if reply.status == 401 else reply.status

    assert outcome({}) == "missing_api_key"
    for wrong in ["first", "first-secretfirst-secret", "# comment", ""]:
        assert outcome({"x-api-key": wrong}) == "invalid_api_key"
    assert outcome({"Authorization": "Bearer first-secret"}) == 200
    assert outcome({"Authorization": "bearer third-secret"}) == 200
    assert outcome({"x-api-key": "second-secret"}) == 200
    assert [server.get(path).status for path in ("/health", "/v1/models", "/metrics")] == [200, 401, 401]
    server.stop()
    log = server.log.read_text()
    assert "completed" in log and "secret" not in log and "private" not in log
