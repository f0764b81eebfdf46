import json
import signal
import socket
import time

import pytest

CHAT = "/v1/chat/completions"
SHORT = {"max_tokens": 4, "max_denoising_steps": 1, "diffusion_min_canvas_length": 4}


@pytest.mark.parametrize("path", [CHAT, "/v1/completions"])
@pytest.mark.parametrize("stream", [False, True])
def test_32_wait_and_the_rest_are_refused_at_once(serve_probe, path, stream):
    server = serve_probe()
    running = server.occupy()
    body = server.question(**SHORT, stream=stream)
    waiting = [server.send(path, body) for _ in range(32)]
    server.wait_until(lambda: server.metric("queue_depth") == 32)
    for _ in range(8):
        refused = server.post(path, body)
        assert (refused.status, refused.json["error"]["code"]) == (503, "server_busy")
    running.close()
    assert [server.receive(connection).status for connection in waiting] == [200] * 32


def test_requests_run_in_arrival_order(serve_probe):
    """Each runs until it is hung up on, so the prompt tokens that have been read tell which one has started."""
    server = serve_probe()
    connections = [server.occupy()]
    for place in range(1, 6):
        connections.append(
            server.send("/v1/completions", {"prompt": [600] * place, "max_denoising_steps": 1024, "n": 9})
        )
        server.wait_until(lambda place=place: server.metric("queue_depth") == place)
    server.wait_until(lambda: server.metric("prompt_tokens_total") > 0)
    for place in range(1, 6):
        before = server.metric("prompt_tokens_total")
        connections[place - 1].close()
        server.wait_until(lambda before=before: server.metric("prompt_tokens_total") > before)
        assert server.metric("prompt_tokens_total") == before + place
    connections[-1].close()


@pytest.mark.parametrize("rounds", [2, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "fields",
    [{"stream": True}, {}, {"messages": [{"role": "user", "content": "1" * 4000}]}],
    ids=["streamed", "whole", "prefill"],
)
def test_a_hang_up_ends_the_work(serve_probe, fields, rounds):
    server = serve_probe("--max-queue-depth", "1")
    for _ in range(rounds):
        running = server.occupy(**fields)
        waiting = server.send(CHAT, server.question(**SHORT, stream=bool(fields)))
        server.wait_until(lambda: server.metric("queue_depth") == 1)
        waiting.close()
        server.wait_until(lambda: server.metric("queue_depth") == 0)
        running.close()
        server.wait_until(lambda: server.metric("requests_running") == 0)
    assert server.ask(**SHORT).status == 200
    assert server.metric("generated_tokens_total") == 4
    assert server.metric('requests_total{outcome="cancelled"}') == 2 * rounds


def test_a_half_closed_client_is_told_why_it_has_no_reply(serve_probe):
    server = serve_probe()
    running = server.occupy()
    running.sock.shutdown(socket.SHUT_WR)
    assert server.receive(running).json["error"]["code"] == "client_closed"


def with_a_small_buffer(server, **fields):
    """A socket that has asked for a stream with many bytes."""
    body = json.dumps(server.question(stream=True, max_denoising_steps=1, logprobs=True, top_logprobs=20, **fields))
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", server.port))
    client.sendall(f"POST {CHAT} HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return client


def test_a_client_that_stops_reading_is_dropped_and_a_slow_one_is_not(serve_probe):
    server = serve_probe("--timeout", "1", "--parallel", "2")
    idle = server.descriptors()
    with with_a_small_buffer(server, max_tokens=4096) as slow:
        slow.recv(1000)
        time.sleep(2)  # so that it has waited for longer than the other
        with with_a_small_buffer(server, max_tokens=4096):

            def one_is_dropped():
                time.sleep(0.5)
                assert slow.recv(1000)
                return server.metric('requests_total{outcome="cancelled"}') == 1

            server.wait_until(one_is_dropped, seconds=180)
        assert b"data: [DONE]" in slow.makefile("rb").read()
    server.wait_until(lambda: server.descriptors() <= idle)


def test_choices_stream_as_they_are_written(serve):
    server = serve("--parallel", "2")
    fields = {"n": 2, "max_tokens": 200, "diffusion_max_canvas_length": 32}
    text = server.ask("Count to 150.", stream=True, **fields).text
    parts = [json.loads(line[6:])["choices"][0] for line in text.splitlines() if line.startswith("data: {")]
    order = [part["index"] for part in parts if part["delta"].get("content")]
    assert order != sorted(order)
    for choice in server.ask("Count to 150.", **fields).json["choices"]:
        streamed = [part["delta"].get("content", "") for part in parts if part["index"] == choice["index"]]
        assert "".join(streamed) == choice["message"]["content"]


def test_sigterm_lets_work_finish_and_refuses_more(serve_probe):
    server = serve_probe()
    running = server.occupy()
    short = server.send(CHAT, server.question(**SHORT))
    server.wait_until(lambda: server.metric("queue_depth") == 1)
    with server.connect():  # an idle connection does not hold the exit up
        server.process.terminate()
        server.wait_until(lambda: server.get("/health").status == 503)
        assert server.ask().json["error"]["code"] == "server_shutting_down"
        running.close()
        assert server.receive(short).status == 200
        assert server.process.wait(timeout=60) == 0


@pytest.mark.parametrize("flags", [["--drain-timeout", "1"], pytest.param([], marks=pytest.mark.slow)])
def test_what_outlasts_the_drain_gets_an_error(serve_probe, flags):
    server = serve_probe(*flags)
    streamed = server.occupy(stream=True)
    whole = server.send(CHAT, server.question())
    server.wait_until(lambda: server.metric("queue_depth") == 1)
    server.process.terminate()
    assert json.loads(server.receive(streamed).text.split("data: ")[-1])["error"]["code"] == "server_shutting_down"
    assert server.receive(whole).status == 503
    assert server.process.wait(timeout=60) == 0


def test_a_second_signal_exits_at_once(serve_probe):
    server = serve_probe("--drain-timeout", "1000")
    running = server.occupy()
    server.process.terminate()
    server.wait_until(lambda: server.get("/health").status == 503)
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(timeout=60) == 130
    running.close()


def test_while_loading(serve, model):
    path = model / "tokenizer.json"
    path.write_text(path.read_text()[:-2] + ', "slow to parse": [' + "[]," * 8_000_000 + "[]]}")
    server = serve("-m", model, wait=False)
    assert server.get("/health").json["error"]["code"] == server.ask().json["error"]["code"] == "model_loading"
    server.stop()
    assert "Serving" not in server.log.read_text()


def test_a_taken_port_is_refused_before_the_model_is_read(fresco, demo):
    line = fresco.refusal("serve", "-m", "missing", "--port", str(demo.port), code=1)
    assert f"port {demo.port}: Address already in use" in line


def test_the_load_policy_shortens_the_canvases_of_many_requests(serve, fresco):
    def blocks(*flags):
        body = {"prompt": ["a"] * 13, "max_tokens": 96, "max_denoising_steps": 1, "ignore_eos": True}
        return serve("--parallel", "13", *flags).post("/v1/completions", body).json["timings"]["blocks"]

    assert (blocks(), blocks("--canvas-policy", "load")) == (13, 13 * 3)
    assert "--seed" in fresco.refusal("serve", "--canvas-policy", "load", "--seed", "1", code=2)
