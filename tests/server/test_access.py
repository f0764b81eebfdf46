import re
import subprocess
from pathlib import Path

import pytest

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


@pytest.mark.parametrize("variable", ["LLAMA_API_KEY", "LLAMA_ARG_API_KEY", "LLAMA_ARG_API_KEY_FILE"])
@pytest.mark.parametrize("value", ["", " "])
def test_a_blank_key_variable_stops_the_start(fresco, variable, value):
    assert f"{variable} holds no key" in fresco.refusal("serve", "--port", "0", env={variable: value}, code=2)


def test_llama_arg_api_key_is_honoured_unless_the_flag_is_given(serve):
    def statuses(*flags):
        server = serve(*flags, env={"LLAMA_ARG_API_KEY": "variable"})
        return [server.get("/v1/models", headers={"X-Api-Key": key}).status for key in ("variable", "flag")]

    assert statuses() == [200, 401]
    assert statuses("--api-key", "flag") == [401, 200]


def test_the_container_needs_a_key_unless_it_is_told_otherwise(fresco, serve):
    image = dict(re.findall(r"(LLAMA_ARG_\w+)=(\S+)", Path("packaging/Dockerfile").read_text()))
    image["LLAMA_ARG_HOST"] = "127.0.0.1"
    assert "set LLAMA_API_KEY" in fresco.refusal("serve", "--port", "0", env=image, code=2)
    assert serve(env=image | {"LLAMA_API_KEY": "key"}).get("/v1/models").status == 401
    assert serve("--require-api-key", "off", env=image).get("/v1/models").status == 200


@pytest.mark.parametrize(
    ("flags", "warns"),
    [(["--host", "0.0.0.0"], True), (["--host", "0.0.0.0", "--api-key", "key"], False), ([], False)],
)
def test_an_open_server_without_a_key_warns(fresco, flags, warns):
    isolated = ["unshare", "--map-root-user", "--net"]
    if subprocess.run([*isolated, "true"], capture_output=True).returncode != 0:
        pytest.skip("no network namespace can be made here")
    done = fresco("serve", "--port", "0", "-m", "./missing", *flags, before=isolated)
    assert "Listening" in done.stdout and ("has no API key" in done.stderr) == warns


@pytest.mark.parametrize("path", [CHAT, "/v1/completions", "/v1/responses", "/v1/messages"])
def test_the_prefix_cache_is_private_to_a_key_and_a_salt(serve, path):
    server = serve("--api-key", "a,ab")
    text = "apple river stone " * 40
    body = {"input": text, "max_output_tokens": 1} if "responses" in path else server.question(text, max_tokens=1)

    def hits(key, **fields):
        reply = server.post(path, body | fields, headers={"X-Api-Key": key})
        return re.search(r'"(cached_tokens|cache_read_input_tokens)":(\d+)', reply.text)[2] != "0"

    assert [hits("ab"), hits("ab"), hits("a")] == [False, True, False]
    assert [hits("a", cache_salt="b"), hits("a", cache_salt="b"), hits("a", cache_salt="c")] == [False, True, False]
