"""Tokens, certificates, retries and waits."""

import fcntl
import signal
import socket
import subprocess
import threading

import pytest


def tokens_sent(hub):
    return [headers["Authorization"] for _, headers in hub.requests]


def save_token(home, text):
    file = home / ".cache/huggingface/token"
    file.parent.mkdir(parents=True)
    file.write_text(text)
    return file


def test_the_token_goes_to_the_hub_alone(fresco, hub, make_hub):
    other = make_hub()
    hub.meddle = lambda r: r.path.endswith(".safetensors") and r.answer(302, Location=other.url + r.path)
    assert fresco("download", "acme/toy", env={"HF_TOKEN": "secret\n"}).returncode == 0
    assert set(tokens_sent(hub)) == {"Bearer secret"} and tokens_sent(other) == [None]
    assert "HF_TOKEN" in fresco.refusal("download", "acme/other", env={"HF_TOKEN": "a\r\nb"}, code=2)


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({}, "Bearer saved"),
        ({"HF_HOME": "~/other"}, "Bearer other"),
        ({"HF_TOKEN_PATH": "$HOME/other/token"}, "Bearer other"),
        ({"HUGGING_FACE_HUB_TOKEN": "older"}, "Bearer older"),
        ({"HF_TOKEN": "newer", "HUGGING_FACE_HUB_TOKEN": "older"}, "Bearer newer"),
        ({"HF_TOKEN": "newer", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
    ],
)
def test_the_token_is_the_one_that_huggingface_hub_sends(fresco, hub, home, variables, sent):
    save_token(home, "saved\r\n")
    (home / "other").mkdir()
    (home / "other/token").write_text("other")
    assert fresco("download", "acme/toy", env=variables).returncode == 0
    assert set(tokens_sent(hub)) == {sent}


@pytest.mark.parametrize("place", ["/api/", ".safetensors"])
def test_a_saved_token_that_is_refused_is_dropped(fresco, hub, home, place):
    file = save_token(home, "expired")
    hub.meddle = lambda request: place in request.path and "Authorization" in request.headers and request.answer(401)
    done = fresco("download", "acme/toy")
    assert done.returncode == 0 and done.stderr.count(f"The hub refused the token in {file};") == 1
    assert sum(place in path and "Authorization" in headers for path, headers in hub.requests) == 1


def test_a_refusal_names_the_token(fresco, hub, home):
    file = save_token(home, "expired")
    hub.meddle = lambda request: request.answer(401)
    assert fresco("download", "acme/toy").stderr.endswith(f"renew the token in {file}\n")
    assert fresco("download", "acme/toy", env={"HF_TOKEN": "given"}).stderr.endswith("renew the token in HF_TOKEN\n")
    assert tokens_sent(hub) == ["Bearer expired", None, "Bearer given"]


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_https_trusts_only_known_certificates(fresco, hub, make_hub, certificate, variable):
    env = {"HF_ENDPOINT": make_hub(certificate=certificate).url}
    assert "ca-certificates" in fresco.refusal("download", "acme/toy", env=env, code=1)
    env[variable] = str(certificate if variable == "SSL_CERT_FILE" else certificate.parent)
    assert fresco("download", "acme/toy", env=env).returncode == 0


def test_a_refused_connection_is_tried_again(fresco, hub, make_hub, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{port}")
        process = fresco.start("download", "acme/toy", stderr=subprocess.PIPE, text=True)
        assert any(line.startswith("Waiting 0.5 s to try again: cannot reach") for line in process.stderr)
    make_hub(port=port)
    process.communicate(timeout=60)
    assert process.returncode == 0


def test_one_line_announces_the_waits_of_all_connections_and_a_failure_ends_them(fresco, hub):
    announced = threading.Event()

    def answer(request):
        if request.path.endswith(".safetensors"):
            return announced.wait(30) and request.answer(404)
        return "Range" in request.headers and request.answer(429, Retry_After=200)

    hub.meddle = answer
    with fresco.start("download", "acme/toy", stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("Waiting 200 s to try again") for line in process.stderr)
        announced.set()
        assert process.wait(30) == 1
        (error,) = [line for line in process.stderr if not line.startswith("Downloading:")]
    assert "model.safetensors was not found" in error


@pytest.mark.parametrize("command", [["serve", "--port", "0", "-m"], ["download"]], ids=["serve", "download"])
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=["term", "int"])
@pytest.mark.parametrize("wait", ["/revision/main", ".safetensors", "silence", "lock"])
def test_a_signal_ends_every_wait(fresco, hub, store, command, stop, wait):
    asked, over = threading.Event(), threading.Event()
    if wait == "silence":
        hub.meddle = lambda request: asked.set() or over.wait(60)
    else:
        hub.meddle = lambda request: request.path.endswith(wait) and request.answer(429, Retry_After=200)
    (store / "acme/toy").mkdir(parents=True)
    with open(store / "acme/toy/.lock", "w") as lock:
        if wait == "lock":
            fcntl.flock(lock, fcntl.LOCK_EX)
        interruptible = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
        process = fresco.start(*command, "acme/toy", stderr=subprocess.PIPE, text=True, **interruptible)
        try:
            announcement = "Waiting for another" if wait == "lock" else "Waiting 200 s to try again"
            assert asked.wait(30) if wait == "silence" else any(announcement in line for line in process.stderr)
            process.send_signal(stop)
            assert process.wait(20) == (0 if "serve" in command else -stop)
        finally:
            over.set()
            process.kill()
            process.communicate()
