"""What aiperf, `vllm bench serve` and lm-eval send."""

import json

import pytest

MODES = ["diffusion", "autoregressive"]


def chunks(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: {")]


def templated(server, text):
    return server.post("/apply-template", server.question(text, reasoning_effort="none")).json


@pytest.mark.parametrize("mode", MODES)
def test_ignore_eos_spends_the_whole_budget(demo, mode):
    fields = {"mode": mode, "max_tokens": 80, "diffusion_max_canvas_length": 64, "reasoning_effort": "none"}
    usual = demo.ask(**fields).json
    reply = demo.ask(**fields, ignore_eos=True, min_tokens=80).json
    assert usual["choices"][0]["finish_reason"] == "stop" and reply["choices"][0]["finish_reason"] == "length"
    assert reply["usage"]["completion_tokens"] == 80
    assert reply["choices"][0]["message"]["content"].startswith(usual["choices"][0]["message"]["content"])


def test_ignore_eos_is_not_ended_as_a_loop(demo):
    def tokens(**fields):
        body = {"prompt": "a", "max_tokens": 2600, "max_denoising_steps": 2, "seed": 1}  # bare text gets only padding
        return demo.post("/v1/completions", body | fields).json["usage"]["completion_tokens"]

    assert tokens() < 2600
    assert tokens(ignore_eos=True) == tokens(min_tokens=2600) == 2600


@pytest.mark.parametrize("mode", MODES)
def test_min_tokens_replaces_only_the_stops_before_it(demo, mode):
    def ask(**fields):
        reply = demo.ask(mode=mode, temperature=0, reasoning_effort="none", **fields).json
        return reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"]

    text, tokens = ask()
    assert ask(min_tokens=tokens - 1) == (text, tokens), "the stop token is the last of them"
    longer, more_tokens = ask(min_tokens=tokens + 3)
    assert longer.startswith(text) and more_tokens > tokens + 3


def test_min_tokens_holds_stop_strings_off(demo):
    def ask(**fields):
        reply = demo.ask("Count to 20.", stop=[","], reasoning_effort="none", max_tokens=128, **fields).json
        return reply["choices"][0]["message"]["content"]

    assert ask() == "1"
    assert ask(min_tokens=12).startswith("1, 2, ") and "20" not in ask(min_tokens=12)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"min_tokens": 65}, "min_tokens"),
        ({"min_tokens": 5, "fill": "a{{8}}"}, "min_tokens"),
        ({"ignore_eos": True, "regex": "a+"}, "ignore_eos"),
        ({"diffusion_sampler": "orl", "t_max": 0.45}, "t_min"),
    ],
)
def test_what_cannot_hold_is_refused(demo, fields, field):
    refusal = demo.ask(**fields)
    assert (refusal.status, refusal.json["error"]["param"]) == (400, field)


def test_a_list_of_prompts_gives_what_each_gives_alone(serve):
    server = serve("--parallel", "2", "--max-queue-depth", "0")
    first, second = templated(server, "Tell me a story."), templated(server, "What is 3 + 4?")
    prompts, fields = [first["prompt"], second["tokens"], first["tokens"]], {"n": 2, "seed": 5, "max_tokens": 24}
    alone = [server.post("/v1/completions", fields | {"prompt": prompt}).json for prompt in prompts]
    texts = [choice["text"] for reply in alone for choice in reply["choices"]]

    together = server.post("/v1/completions", fields | {"prompt": prompts}).json
    assert [(choice["index"], choice["text"]) for choice in together["choices"]] == list(enumerate(texts))
    for count in ["prompt_tokens", "completion_tokens"]:
        assert together["usage"][count] == sum(reply["usage"][count] for reply in alone)

    streamed = [""] * len(texts)
    for chunk in chunks(server.post("/v1/completions", fields | {"prompt": prompts, "stream": True})):
        streamed[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
    assert streamed == texts


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"prompt": ["a", [5, 99999]]}, "index 1"),
        ({"prompt": ["a", None]}, "prompt[1]"),
        ({"prompt": ["a"] * 513, "n": 2}, "1024"),
        ({"prompt": ["a", "b"], "fill": "{{2}}"}, "one prompt"),
    ],
)
def test_one_bad_prompt_refuses_the_list(demo, fields, words):
    refusal = demo.post("/v1/completions", fields)
    assert refusal.status == 400 and words in refusal.json["error"]["message"]
    assert demo.metric("prompt_tokens_total") == 0


def test_no_chunk_comes_before_the_first_block(serve_probe):
    """`vllm bench serve` takes the first chunk's time as the time to the first token."""
    server = serve_probe()
    connection = server.send("/v1/chat/completions", server.question(stream=True, max_denoising_steps=200))
    first = json.loads(connection.getresponse().readline()[6:])
    assert first["choices"][0]["delta"]["role"] == "assistant"
    server.wait_until(lambda: server.metric("steps_per_block_count") > 0, seconds=0.2)
    connection.close()
