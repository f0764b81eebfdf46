import json

import pytest


def message_of(response):
    return response.json["choices"][0]["message"]


def test_no_thought_no_reasoning_fields(demo):
    assert set(message_of(demo.ask(reasoning_effort="none"))) == {"role", "content", "refusal"}
    assert "reasoning" not in demo.ask(reasoning_effort="none", stream=True).text


def test_a_budget_spent_in_thought(demo):
    choice = demo.ask(max_tokens=5).json["choices"][0]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("", "length")
    assert "I know this one.".startswith(choice["message"]["reasoning_content"])


def test_reasoning_flags(serve):
    assert set(message_of(serve("--reasoning-alias-field", "none").ask())) == {
        "role",
        "content",
        "refusal",
        "reasoning_content",
    }
    inline = message_of(serve("--reasoning-format", "none").ask())
    assert inline["content"] == "<|channel>thought\nI know this one.\n<channel|>Hello! How can I help?"
    assert "reasoning_content" not in inline
    for flags in (["--reasoning", "off"], ["--chat-template-kwargs", '{"enable_thinking": false}']):
        server = serve(*flags)
        assert "reasoning" not in message_of(server.ask())
        assert "reasoning" in message_of(server.ask(chat_template_kwargs={"enable_thinking": True}))


def test_budgets_and_the_context(serve):
    server = serve("--ctx-size", "300")
    for budget, written in [(1, 1), (255, 255), (256, 256), (257, 257), (3000, None)]:
        reply = server.ask("Count to 150.", max_tokens=budget).json
        assert reply["usage"]["completion_tokens"] == (written or 300 - reply["usage"]["prompt_tokens"])
        assert reply["choices"][0]["finish_reason"] == "length"
    nearly_full = server.post("/v1/completions", {"prompt": [600] * 299, "max_denoising_steps": 1}).json
    assert nearly_full["usage"]["total_tokens"] == 300


def test_the_token_routes(demo):
    tokens = demo.post("/tokenize", {"content": "é<turn|>", "add_special": True}).json["tokens"]
    assert demo.post("/detokenize", {"tokens": tokens}).json == {"content": "<bos>é<turn|>"}
    pieces = demo.post("/tokenize", {"content": "é<eos>", "parse_special": False, "with_pieces": True}).json["tokens"]
    assert [piece["piece"] for piece in pieces[:3]] == [[0xC3], [0xA9], "<"]
    assert "no id 5000" in demo.post("/detokenize", {"tokens": [5000]}).text

    rendered = demo.post("/apply-template", demo.question("a\0b", reasoning_effort="none")).json
    assert rendered["prompt"] == "<bos><|turn>user\na\0b<turn|>\n<|turn>model\n"
    assert len(rendered["tokens"]) == demo.ask("a\0b", reasoning_effort="none").json["usage"]["prompt_tokens"]


def test_metrics_agree_with_the_reply(demo):
    reply = demo.ask("Count to 150.", max_tokens=300).json
    demo.ask(max_tokens=0)
    assert demo.metric("step_seconds_count") == demo.metric("steps_per_block_sum") == reply["timings"]["steps"]
    assert demo.metric("tokens_per_forward_count") == reply["timings"]["blocks"] == 2
    assert demo.metric("generated_tokens_total") == 300
    assert demo.metric("time_to_first_block_seconds_count") == 1
    assert demo.metric('requests_total{outcome="completed"}') == demo.metric('requests_total{outcome="invalid"}') == 1


def test_the_server_binary_and_variables(fresco, serve):
    variables = {"LLAMA_ARG_MODEL": "models/demo/", "LLAMA_ARG_CTX_SIZE": "500", "LLAMA_ARG_N_PREDICT": "3"}
    server = serve(command=[f"{fresco.binary}-server"], env=variables)
    [model] = server.get("/v1/models").json["data"]
    assert (model["id"], model["max_model_len"]) == ("demo", 500)
    assert server.ask().json["usage"]["completion_tokens"] == 3
    assert serve("--alias", "flag", env={"LLAMA_ARG_ALIAS": "variable"}).ask().json["model"] == "flag"


def test_the_servers_seed_is_a_default(serve):
    server = serve("--seed", "4")
    stories = [message_of(server.ask("Tell me a story.", seed=seed))["content"] for seed in (None, 4, 5)]
    assert stories[0] == stories[1] != stories[2]


def test_unknown_routes_and_methods(demo):
    assert demo.post("/v1/embeddings", {}).json["error"]["code"] == "unknown_url"
    assert demo.get("/v1/chat/completions").getheader("Allow") == "POST"
    assert demo.post("/chat/completions", demo.question()).status == 200


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "multipart/form-data"])
def test_a_body_is_json_whatever_it_is_called(demo, kind):
    body = b"\xef\xbb\xbf" + json.dumps(demo.question(padding="x" * 10000)).encode()
    assert demo.post("/v1/chat/completions", body, headers={"Content-Type": kind, "Range": "bytes=0-5"}).status == 200


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--diffusion-threshold", "1.5"], "from 0 to 1"),
        (["--port", "70000"], "--port"),
        (["--api-key", " , "], "holds no key"),
        (["--api-key-file", "/dev/null"], "holds no key"),
        (["--chat-template-kwargs", "{"], "--chat-template-kwargs is not valid JSON"),
        (["--chat-template-kwargs", '{"think": true}'], "think is unknown"),
        (["--n-gpu-layers", "99"], "--n-gpu-layers"),
    ],
)
def test_bad_flags_stop_the_start(fresco, args, words):
    assert words in fresco.refusal("serve", "--port", "0", *args, code=2)


def test_markdown_has_a_limit_and_names_bad_input(demo):
    tree = demo.post("/markdown", {"pieces": ["*a", "b*"]}).json
    assert tree[0]["children"] == [{"tag": "em", "children": [{"text": "a", "piece": 0}, {"text": "b", "piece": 1}]}]
    assert demo.post("/markdown", {"pieces": []}).json == []
    for pieces in (["a" * (128 << 10), "b"], "a", [1], None):
        response = demo.post("/markdown", {"pieces": pieces})
        assert response.status == 400 and response.json["error"]["param"].startswith("pieces")
