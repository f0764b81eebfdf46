"""/v1/messages, through Anthropic's own client."""

import base64
import json
from pathlib import Path

import anthropic
import pytest
from test_openai_client import WEATHER

TOOL = {key: WEATHER["function"][key] for key in ("name", "description")}
TOOL["input_schema"] = WEATHER["function"]["parameters"]
THINKING = {"type": "enabled", "budget_tokens": 100}


def client_of(server, key="unused"):
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0, _strict_response_validation=True)


def say(client, messages, stream=False, **fields):
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    extra = {"seed": 1, "diffusion_max_canvas_length": 24}
    fields = {"model": "any", "max_tokens": 256, "messages": messages, "extra_body": extra} | fields
    if not stream:
        return client.messages.create(**fields)
    with client.messages.stream(**fields) as events:
        return events.get_final_message()


@pytest.mark.parametrize("stream", [False, True])
def test_thought_text_and_the_ways_to_stop(demo, stream):
    with client_of(demo) as client:
        reply = say(client, "Why is the sky blue?", stream, thinking=THINKING)
        assert (reply.content[0].thinking, reply.stop_reason) == ("I know this one.", "end_turn")
        assert reply.content[1].text.endswith("Rayleigh scattering.")
        stopped = say(client, "Count to 10.", stream, stop_sequences=["7", "4"])
        assert (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence) == (
            "1, 2, 3, ",
            "stop_sequence",
            "4",
        )
        assert say(client, "Count to 50.", stream, max_tokens=20).stop_reason == "max_tokens"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("thinking", [{"type": "disabled"}, THINKING])
def test_a_whole_tool_loop(demo, stream, thinking):
    messages = [{"role": "user", "content": "What is the weather in Oslo and Lima?"}]
    fields = {"tools": [TOOL], "thinking": thinking}
    with client_of(demo) as client:
        asked = say(client, messages, stream, **fields)
        calls = [block for block in asked.content if block.type == "tool_use"]
        assert asked.stop_reason == "tool_use" and [call.input for call in calls] == [
            {"city": "Oslo"},
            {"city": "Lima"},
        ]
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": degrees}
            for call, degrees in zip(calls, ("21", "17"), strict=True)
        ]
        messages += [{"role": "assistant", "content": asked.content}, {"role": "user", "content": results}]
        answer = say(client, messages, stream, **fields)
        assert "21" in answer.content[-1].text and "17" in answer.content[-1].text
        counted = client.messages.count_tokens(model="any", messages=messages, **fields).input_tokens
    assert counted == answer.usage.input_tokens + answer.usage.cache_read_input_tokens
    assert answer.usage.cache_read_input_tokens > 0


def test_a_picture_and_a_schema(demo):
    data = base64.b64encode(Path("tests/parity/red-blue.png").read_bytes()).decode()
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    content = [picture, {"type": "text", "text": "Describe what you see."}]
    schema = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}}
    with client_of(demo) as client:
        assert "red" in say(client, [{"role": "user", "content": content}]).content[0].text
        config = {"format": {"type": "json_schema", "schema": schema}}
        text = say(client, "Give me JSON for Ada, age 36.", output_config=config).content[0].text
    assert json.loads(text) == {"name": "Ada", "age": 36}


def test_errors_have_their_own_shape(serve, doctored):
    server = serve("-m", doctored(0x7FC0), "--api-key", "secret", "--ctx-size", "512")
    unanswered = [{"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]}]
    for key, messages, kind, words in [
        ("wrong", "Hello!", "authentication_error", "API key"),
        ("secret", "1" * 600, "invalid_request_error", "prompt is too long"),
        ("secret", unanswered, "invalid_request_error", "cannot be continued"),
        ("secret", "Hello!", "api_error", "NaN"),
    ]:
        with client_of(server, key) as client, pytest.raises(anthropic.APIStatusError) as refusal:
            say(client, messages, stream=True)
        body = refusal.value.body
        assert (body["type"], body["error"]["type"]) == ("error", kind) and words in body["error"]["message"]
