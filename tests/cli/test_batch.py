import fcntl
import json
import signal
import subprocess
import time

import pytest
from support.adapters import PROBE_ADAPTER, PROBE_MODEL


def request(name, text="Hello!", url="/v1/chat/completions", **fields):
    body = {"messages": [{"role": "user", "content": text}], "reasoning_effort": "none", "max_tokens": 32, "seed": 1}
    return json.dumps({"custom_id": name, "method": "POST", "url": url, "body": body | fields})


def sums(count):
    return [request(f"sum-{i}", f"What is {i % 10} + 2?") for i in range(count)]


class Batch:
    def __init__(self, fresco, folder):
        self.fresco, self.input, self.output = fresco, folder / "in.jsonl", folder / "out.jsonl"
        self.command = ["batch", "-i", self.input, "-o", self.output]

    def write(self, lines):
        self.input.write_bytes("\n".join(lines).encode(errors="surrogateescape"))

    def run(self, *flags):
        done = self.fresco(*self.command, *flags)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def results(self):
        return [json.loads(line) for line in self.output.read_text().splitlines()]

    def answers(self):
        bodies = {result["custom_id"]: result["response"]["body"] for result in self.results() if not result["error"]}
        return {name: body["choices"][0]["message"]["content"] for name, body in bodies.items()}


@pytest.fixture
def batch(fresco, tmp_path):
    return Batch(fresco, tmp_path)


def test_every_line_gets_its_own_answer(batch):
    batch.write(sums(10))
    log = batch.run("--parallel", "3")
    answers = batch.answers()
    assert len(batch.results()) == 10 and all(str(i + 2) in answers[f"sum-{i}"] for i in range(10))
    assert "5 of 10 requests" in log and "[10 of 10 requests, 0 failed" in log


def test_each_route_answers_in_its_own_format(batch):
    lines = [
        {"custom_id": "text_completion", "url": "/v1/completions", "body": {"prompt": "a"}},
        {"custom_id": "response", "url": "/v1/responses", "body": {"input": "a"}},
    ]
    batch.write([*map(json.dumps, lines), request("chat.completion"), request("message", url="/v1/messages")])
    batch.run("-n", "8")
    assert len(batch.results()) == 4
    for result in batch.results():
        body = result["response"]["body"]
        assert (result["response"]["status_code"], body.get("object", body.get("type"))) == (200, result["custom_id"])


def test_a_lines_model_picks_an_adapter(batch):
    batch.write([request(name, model=name, max_denoising_steps=1) for name in ["tuned", "other"]])
    batch.run("-m", PROBE_MODEL, "--lora", f"tuned={PROBE_ADAPTER}")
    assert batch.answers()["tuned"] != batch.answers()["other"]
    assert "another model" in batch.fresco.refusal(*batch.command, "-m", PROBE_MODEL, code=2)


def test_a_bad_line_gets_an_error_of_its_own(batch):
    bad = {
        "{": "the line",
        "[1]": "object",
        '{"custom_id": "\udcff"}': "UTF-8",
        '{"url": "/v1/completions"}': "custom_id",
        '{"custom_id": "a", "url": "/v1/completions"}': "body",
        request("good"): "unique",
        request("b", url="/v1/embeddings"): "/v1/chat/completions",
        request("c", temperature=-1): "temperature",
        request("d", stream=True): "stream",
        request("e", "1" * 300): "context",
    }
    batch.write([request("good"), *bad, request("last")])
    assert "10 failed" in batch.run("-c", "256")
    errors = {result["error"]["line"]: result["error"]["message"] for result in batch.results() if result["error"]}
    for number, word in enumerate(bad.values(), start=2):
        assert word in errors[number]
    assert set(batch.answers()) == {"good", "last"}


def test_a_file_from_windows_counts_as_the_same_requests(batch):
    batch.write(sums(2))
    batch.run()
    before = batch.output.read_bytes()
    batch.input.write_bytes(("\ufeff" + "\r\n\r\n".join(reversed(sums(2))) + "\r\n").encode())
    assert "Loaded" not in batch.run() and batch.output.read_bytes() == before
    batch.input.write_text(sums(1)[0], encoding="utf-16")
    assert "UTF-16" in batch.fresco.refusal(*batch.command, code=2)


@pytest.mark.parametrize("cut", [0, 1, 20, -30, -1])
def test_it_goes_on_where_the_output_was_cut(batch, cut):
    batch.write(sums(3))
    batch.run()
    answers, lines = batch.answers(), batch.output.read_text().splitlines(keepends=True)
    batch.output.write_text(lines[0] + lines[1][:cut])
    assert f"[{2 if cut == -1 else 1} of 3 requests are done]" in batch.run()
    assert batch.output.read_text().startswith(lines[0])
    assert len(batch.results()) == 3 and batch.answers() == answers


def test_a_failed_line_runs_again_and_replaces_its_error(batch):
    batch.write([request("long", "1" * 300), request("wrong", temperature=-1), request("good")])
    batch.run("-c", "256")
    batch.output.chmod(0o600)
    batch.write([request("long", "1" * 300), request("wrong"), request("good")])
    batch.run()
    assert [result["custom_id"] for result in batch.results()] == ["good", "long", "wrong"]
    assert len(batch.answers()) == 3 and batch.output.stat().st_mode & 0o777 == 0o600
    assert {path.name for path in batch.output.parent.iterdir()} == {"in.jsonl", "out.jsonl"}


@pytest.mark.parametrize(("how", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_signal_leaves_only_whole_answers(batch, how, code):
    endless = request("endless", max_tokens=8000, ignore_eos=True, max_denoising_steps=1024, confidence_threshold=0)
    batch.write([endless, *sums(2)])
    process = batch.fresco.start(*batch.command, "--parallel", "2", stderr=subprocess.DEVNULL)
    deadline = time.monotonic() + 60
    while not batch.output.exists() or batch.output.read_text().count("\n") < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    process.send_signal(how)
    assert process.wait(60) == code and len(batch.results()) == 2
    batch.write(sums(3))
    assert "[2 of 3 requests are done]" in batch.run() and len(batch.answers()) == 3


def test_it_never_overwrites_what_is_not_its_own(batch, model):
    def refusal(*flags):
        before = batch.output.read_bytes()
        line = batch.fresco.refusal(*batch.command, *flags, code=2)
        assert batch.output.read_bytes() == before
        return line

    batch.write(sums(1))
    for text in ["my notes", '{"id": "7", "error": "mine"}\n']:
        batch.output.write_text(text)
        assert "not the result of a batch" in refusal()
    batch.output.unlink()
    batch.run()
    assert "another model" in refusal("-m", model)
    with batch.output.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "another batch" in refusal()
    batch.write([request("sum-0", "Who are you?")])
    assert "another request" in refusal()
    assert "would overwrite the input" in batch.fresco.refusal("batch", "-i", batch.input, "-o", batch.input, code=2)


def test_pipes_and_a_full_disk(fresco):
    line = request("a").encode()
    assert json.loads(fresco("batch", "-i", "/dev/stdin", "-o", "/dev/stdout", stdin=line).stdout)["error"] is None
    assert "No space" in fresco.refusal("batch", "-i", "/dev/stdin", "-o", "/dev/full", stdin=line, code=1)
