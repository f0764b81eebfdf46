"""Ollama's API, through its official client."""

import json
from pathlib import Path

import ollama
import pydantic
import pytest

PICTURE = Path("tests/parity/red-blue.png")


def client_of(server, **options):
    return ollama.Client(server.url, trust_env=False, **options)


def user(text, **members):
    return [{"role": "user", "content": text, **members}]


def refusal(call, *args, **fields):
    with pytest.raises(ollama.ResponseError) as caught:
        call(*args, **fields)
    return caught.value.status_code, caught.value.error


@pytest.fixture
def client(serve):
    return client_of(serve("--seed", "1"))


def test_it_lists_and_describes_the_model(serve):
    server = serve("--ctx-size", "4096")
    client = client_of(server)
    (listed,), (running,) = client.list().models, client.ps().models
    assert listed.model == running.model == "demo-model:latest"
    assert listed.digest == running.digest and len(listed.digest) == 64
    assert listed.size == pytest.approx(Path("models/demo/model.safetensors").stat().st_size, rel=0.2)
    assert running.context_length == 4096 and running.expires_at > listed.modified_at
    shown = client.show(listed.model)
    assert shown.capabilities == ["completion", "tools", "thinking", "vision"]
    assert shown.modelinfo[shown.modelinfo["general.architecture"] + ".context_length"] == 4096
    assert tuple(map(int, server.get("/api/version").json["version"].split("."))) >= (0, 6, 4)  # as apps demand

    blind = client_of(serve("--no-vision", "--quantize", "int8", "--device", "cpu"))
    assert "vision" not in blind.show("any").capabilities
    assert (blind.list().models[0].details.quantization_level, blind.ps().models[0].size_vram) == ("int8", 0)


@pytest.mark.parametrize("think", [None, False, "high"])
def test_a_stream_says_what_a_whole_reply_does(client, think):
    whole = client.chat("demo-model:latest", user("Count to 100."), think=think)
    *chunks, last = client.chat("demo-model:latest", user("Count to 100."), think=think, stream=True)
    assert whole.message.content.endswith("99, 100.") and bool(whole.message.thinking) == (think is not False)
    assert len(chunks) > 1 and not any(chunk.done for chunk in chunks)
    assert "".join(chunk.message.content for chunk in chunks) == whole.message.content
    assert "".join(chunk.message.thinking or "" for chunk in chunks) == (whole.message.thinking or "")
    for end in (whole, last):
        assert (end.done, end.done_reason, end.model) == (True, "stop", "demo-model:latest")
        assert (end.eval_count, end.prompt_eval_count) == (whole.eval_count, whole.prompt_eval_count)
        assert end.total_duration >= end.eval_duration > 0


def test_a_request_streams_unless_it_says_not_to(demo):
    response = demo.post("/api/generate", {"prompt": "Hello!", "options": {"seed": 1}})
    lines = [json.loads(line) for line in response.text.splitlines()]
    assert response.getheader("Content-Type") == "application/x-ndjson"
    assert "How can I help" in "".join(line["response"] for line in lines) and lines[-1]["done"]


def test_unicodes_line_separators_do_not_cut_a_chunk(echo):
    text = "a\x85b\u2028c\u2029d"
    body = {"messages": user("Go."), **echo.writes(text + "<turn|>")}
    lines = echo.post("/api/chat", body).text.splitlines()  # as the official client splits them
    assert "".join(json.loads(line)["message"]["content"] for line in lines) == text


def test_a_silent_stream_is_kept_alive_with_json(serve_probe):
    server = serve_probe()
    busy, waiting = server.occupy(), server.send("/api/chat", {"messages": user("Hello!")})
    ping = json.loads(waiting.getresponse().readline())
    assert (ping["message"]["content"], ping["done"]) == ("", False)
    busy.close()
    waiting.close()


def test_it_sees_a_picture(client):
    chatted = client.chat("any", user("Describe what you see.", images=[PICTURE])).message.content
    generated = client.generate("any", "Describe what you see.", images=[PICTURE.read_bytes()]).response
    assert "red" in chatted and "blue" in chatted and generated == chatted
    status, message = refusal(client.chat, "any", user("Describe what you see.", images=[b"no picture"]))
    assert status == 400 and "messages[0].images[0]" in message


def test_json_by_schema(client):
    class Person(pydantic.BaseModel):
        name: str
        age: int

    question = "Give me JSON for Ada, age 36."
    reply = client.chat("any", user(question), format=Person.model_json_schema(), options={"num_predict": 200})
    Person.model_validate_json(reply.message.content, strict=True)
    assert isinstance(
        json.loads(client.generate("any", question, format="json", options={"num_predict": 200}).response), dict
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop(client, stream):
    def get_weather(city: str) -> str:
        """Gives the temperature."""
        return {"Oslo": "21", "Lima": "9"}[city]

    def answer():
        reply = client.chat("any", messages, tools=[get_weather], stream=stream)
        parts = [chunk.message for chunk in (reply if stream else [reply])]
        return {
            "role": "assistant",
            "content": "".join(part.content for part in parts),
            "thinking": "".join(part.thinking or "" for part in parts),
            "tool_calls": [call for part in parts for call in part.tool_calls or []],
        }

    messages = user("What is the weather in Oslo and Lima?")
    messages.append(answer())
    calls = [call.function for call in messages[-1]["tool_calls"]]
    assert [call.arguments for call in calls] == [{"city": "Oslo"}, {"city": "Lima"}]
    messages += [{"role": "tool", "tool_name": call.name, "content": get_weather(**call.arguments)} for call in calls]
    final = answer()
    assert "21" in final["content"] and "9" in final["content"] and not final["tool_calls"]


def test_options(client):
    def count(**options):
        return client.generate("any", "Count to 20.", think=False, options=options)

    assert (count(num_predict=5).eval_count, count(num_predict=5).done_reason) == (5, "length")
    assert count(stop=[", 4"]).response.endswith("2, 3")
    form = {"num_ctx": 2048, "num_predict": -2, "top_k": 40, "typical_p": 0.7, "mirostat": 1, "num_gpu": 99}
    assert count(**form).response == count().response == count(mode="autoregressive", temperature=0).response
    for name, value in {"typical_p": 0.7, "mirostat": 1, "repeat_last_n": 64, "temperature": -1}.items():
        status, message = refusal(count, mode="autoregressive", repeat_penalty=1.1, **{name: value})
        assert status == 400 and message.startswith(f"options.{name}")


def test_a_raw_prompt_logprobs_and_a_reply_that_is_begun(client):
    raw = client.generate("any", "<|turn>user\nHello!<turn|>\n<|turn>model\n", raw=True)
    assert "How can I help" in raw.response
    reply = client.chat("any", user("Hello!"), logprobs=True, top_logprobs=2)
    assert "".join(each.token for each in reply.logprobs) == reply.message.content
    assert {len(each.top_logprobs) for each in reply.logprobs} == {2}
    placeholder = client.chat("any", [*user("Hello!"), {"role": "assistant", "content": ""}])
    assert placeholder.prompt_eval_count == reply.prompt_eval_count
    begun = client.chat("any", [*user("Hello!"), {"role": "assistant", "content": "Hello"}], options={"num_predict": 1})
    assert 0 < begun.prompt_eval_count - reply.prompt_eval_count < 4  # the turn was not closed and opened again


def test_what_it_cannot_do_is_refused_by_name(client):
    assert client.generate("any").done_reason == client.chat("any", keep_alive="5m").done_reason == "load"
    for named, (status, message) in [
        ("/api/pull", refusal(client.pull, "any")),
        ("/api/push", refusal(client.push, "any")),
        ("/api/create", refusal(client.create, "new", from_="any")),
        ("/api/copy", refusal(client.copy, "any", "new")),
        ("/api/delete", refusal(client.delete, "any")),
        ("/api/blobs", refusal(client.create_blob, PICTURE)),
        ("/api/embed", refusal(client.embed, "any", "a")),
        ("keep_alive", refusal(client.generate, "any", keep_alive=0)),
        ("keep_alive", refusal(client.chat, "any", keep_alive="0s")),
        ("suffix", refusal(client.generate, "any", "a", suffix="b")),
        ("template", refusal(client.generate, "any", "a", template="{{ .Prompt }}")),
        ("context", refusal(client.generate, "any", "a", context=[1, 2])),
        ("system", refusal(client.generate, "any", "a", system="b", raw=True)),
    ]:
        assert status == 400 and message.startswith(named) and ";" in message


def test_keys_origins_and_limits_hold(serve):
    server = serve("--api-key", "secret", "--ctx-size", "256", "--n-predict", "3", "--max-images", "1")
    for path in ("/api/tags", "/api/ps", "/api/version"):
        assert server.get(path).status == 401
    for path in ("/api/chat", "/api/generate", "/api/show", "/markdown"):
        assert server.post(path, {}).status == 401
    key = {"Authorization": "Bearer secret"}
    assert refusal(client_of(server, headers=key | {"Origin": "http://elsewhere.example"}).list)[0] == 403
    client = client_of(server, headers=key)
    assert client.chat("any", user("Hello!"), options={"num_predict": -1}).eval_count == 3
    assert "maximum context length" in refusal(client.chat, "any", user("word " * 1000))[1]
    assert "--max-images" in refusal(client.generate, "any", "a", images=[PICTURE, PICTURE])[1]
