"""Load that takes minutes to apply. Run with `-m slow -s`; each trial prints its figures."""

import collections
import contextlib
import http.client
import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.slow
CHAT = "/v1/chat/completions"


def timed(action):
    start = time.monotonic()
    return action(), time.monotonic() - start


def probe(port, seconds):
    """Runs in a process of its own, or it would wait for the interpreter behind the clients' threads."""
    end, answers = time.monotonic() + seconds, []
    while time.monotonic() < end:
        for path in ("/health", "/v1/models"):
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                answers.append(timed(lambda path=path, c=connection: c.request("GET", path) or c.getresponse().status))
        time.sleep(0.05)
    return answers


def test_320_clients_for_a_minute(demo):
    end = time.monotonic() + 60

    def client(number):
        seen = collections.Counter()
        while time.monotonic() < end:
            reply = demo.ask(stream=number % 2 == 0)
            seen[reply.status if reply.status == 200 else reply.json["error"]["code"]] += 1
        return seen

    with ProcessPoolExecutor(1) as prober, ThreadPoolExecutor(320) as pool:
        probes = prober.submit(probe, demo.port, 60)
        seen = sum(pool.map(client, range(320)), collections.Counter())
    statuses, seconds = zip(*probes.result(), strict=True)
    print(f"\n{dict(seen)}; slowest of {len(seconds)} probes {max(seconds):.2f}s")
    assert set(seen) == {200, "server_busy"} and set(statuses) == {200}


def test_2000_mixed_requests(demo):
    choose, memory, seconds, idle = random.Random(0), [], [], demo.descriptors()
    for number in range(2000):
        body = demo.question(choose.choice(["Hello!", "What is 7 + 8?", "Who are you?"]), stream=choose.random() < 0.5)
        if number % 10 == 0:
            demo.send(CHAT, body).close()
        elif number % 10 == 1:
            assert demo.post(CHAT, body | {"n": "x"}).status == 400
        else:
            status, took = timed(lambda body=body: demo.post(CHAT, body).status)
            assert status == 200
            seconds.append(took)
        memory.append(demo.status("VmRSS"))
    first, last = (statistics.median(part) * 1e3 for part in (seconds[:100], seconds[-100:]))
    print(f"\nfirst hundred {first:.1f} ms, last {last:.1f} ms; resident {memory[500]} kB, then {memory[-1]} kB")
    assert memory[-1] < memory[500] * 1.1
    demo.wait_until(lambda: demo.descriptors() <= idle)


def test_a_stream_that_waits_a_minute_is_pinged(serve_probe):
    server = serve_probe()
    running = server.occupy()
    body = server.question(stream=True, max_denoising_steps=1)
    with ThreadPoolExecutor(2) as pool:
        raw = pool.submit(server.post, CHAT, body)
        # The client gives up after 15 s of silence.
        stream = server.client.chat.completions.create(
            model="any", messages=body["messages"], stream=True, extra_body=body, timeout=15
        )
        chunks = pool.submit(list, stream)
        time.sleep(61)
        running.close()
    assert chunks.result()[-1].choices[0].finish_reason and raw.result().text.count(": ping\n\n") >= 5


def test_32_huge_bodies_at_once(demo):
    body = b'{"messages": [{"role": "user", "content": "' + b"a" * 120 * 2**20 + b'"}]}'
    with ThreadPoolExecutor(32) as pool:
        codes = collections.Counter(pool.map(lambda _: demo.post(CHAT, body).json["error"]["code"], range(32)))
    print(f"\n{dict(codes)}; peak {demo.status('VmHWM')} kB, then {demo.status('VmRSS')} kB")
    assert set(codes) == {"context_length_exceeded", "server_busy"}
    assert demo.status("VmHWM") < 2 * 2**20 and demo.ask().status == 200
