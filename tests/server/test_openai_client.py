"""The official client, which is set to check each reply against its types."""

import json

import openai
import pytest

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


def chat(server, messages, stream=False, **fields):
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    fields = {"model": "any", "messages": messages, "seed": 1} | fields
    if not stream:
        return server.client.chat.completions.create(**fields)
    with server.client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as events:
        events.until_done()
        return events.current_completion_snapshot


def test_chat(demo):
    reply = chat(demo, "Why is the sky blue?")
    message = reply.choices[0].message
    assert message.content.endswith("Rayleigh scattering.")
    assert message.reasoning_content == message.reasoning == "I know this one."
    assert reply.model == demo.client.models.list().data[0].id == "demo-model"
    assert 0 < reply.usage.completion_tokens_details.reasoning_tokens < reply.usage.completion_tokens
    assert reply.timings["blocks"] == 1 and reply.timings["steps"] >= 2 and reply.timings["ms_per_step"] > 0


@pytest.mark.parametrize("question", ["Say hello in five languages.", "Count to 50."])
def test_a_stream_is_the_whole_reply_in_pieces(demo, question):
    small_blocks = {"diffusion_max_canvas_length": 16}
    fields = {"n": 2, "logprobs": True, "top_logprobs": 2, "stop": ["40, 41"], "extra_body": small_blocks}
    whole, streamed = (chat(demo, question, stream, **fields) for stream in (False, True))
    assert whole.usage == streamed.usage
    for one, other in zip(whole.choices, streamed.choices, strict=True):
        assert (one.message.content, one.message.reasoning) == (other.message.content, other.message.reasoning)
        assert (one.finish_reason, one.logprobs.content) == (other.finish_reason, other.logprobs.content)
        assert b"".join(bytes(token.bytes) for token in one.logprobs.content).startswith(one.message.content.encode())
        assert {len(token.top_logprobs) for token in one.logprobs.content} == {2}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("effort", ["none", "high"])
def test_a_whole_tool_loop(demo, stream, effort):
    messages = [{"role": "user", "content": "What is the weather in Oslo and Lima?"}]
    fields = {"tools": [WEATHER], "reasoning_effort": effort, "extra_body": {"diffusion_max_canvas_length": 24}}
    asked = chat(demo, messages, stream, **fields).choices[0]
    calls = asked.message.tool_calls
    assert asked.finish_reason == "tool_calls" and not asked.message.content
    assert [json.loads(call.function.arguments) for call in calls] == [{"city": "Oslo"}, {"city": "Lima"}]

    messages.append(asked.message.model_dump())
    for call, degrees in zip(calls, ["21", "30"], strict=True):
        messages.append({"role": "tool", "tool_call_id": call.id, "content": degrees})
    answered = chat(demo, messages, stream, **fields).choices[0]
    assert answered.message.content == "It is 21 degrees in Oslo. It is 30 degrees in Lima."
    assert answered.finish_reason == "stop"


def test_calls_can_be_limited_to_one_or_none(demo):
    question = "What is the weather in Oslo and Lima?"
    assert len(chat(demo, question, tools=[WEATHER], parallel_tool_calls=False).choices[0].message.tool_calls) == 1
    assert chat(demo, question, tools=[WEATHER], tool_choice="none").choices[0].message.tool_calls is None


def test_text_completions(demo):
    fields = {"model": "any", "prompt": "<|turn>user\nHello!<turn|>\n<|turn>model\n", "seed": 1, "logprobs": 1}
    choice = demo.client.completions.create(**fields).choices[0]
    assert choice.text == "".join(choice.logprobs.tokens) == "Hello! How can I help?"
    assert [
        choice.text[at:].startswith(token)
        for at, token in zip(choice.logprobs.text_offset, choice.logprobs.tokens, strict=True)
    ] == [True] * len(choice.logprobs.tokens)
    # The client's type for a chunk demands a finish reason, which OpenAI's own chunks lack too.
    lenient = openai.OpenAI(base_url=f"{demo.url}/v1", api_key="unused")
    assert "".join(chunk.choices[0].text for chunk in lenient.completions.create(**fields, stream=True)) == choice.text


def test_errors_become_the_clients_exceptions(demo):
    with pytest.raises(openai.BadRequestError) as refused:
        chat(demo, "word " * 5000)
    assert refused.value.code == "context_length_exceeded"
    audio = [{"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "", "format": "wav"}}]}]
    with pytest.raises(openai.BadRequestError, match="no audio") as refused:
        chat(demo, audio)
    assert refused.value.param == "messages[0].content[0].type"


@pytest.mark.parametrize("stream", [False, True])
def test_a_nan_is_an_error_and_not_an_empty_reply(serve, doctored, stream):
    server = serve("-m", doctored(0x7FC0))
    with pytest.raises(openai.APIError, match="NaN or infinity"):
        chat(server, "Hello!", stream)
    assert server.get("/health").status == 200
