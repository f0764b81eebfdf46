"""/v1/responses, through the official client, which checks each reply against its types."""

import base64
import json
from pathlib import Path

import openai
import pydantic
import pytest
from test_openai_client import WEATHER

TOOL = {"type": "function", "strict": False} | WEATHER["function"]
SMALL_BLOCKS = {"seed": 1, "diffusion_max_canvas_length": 24}


def respond(server, text, stream, **fields):
    fields = {"model": "any", "input": text, "extra_body": SMALL_BLOCKS} | fields
    if not stream:
        return server.client.responses.create(**fields)
    with server.client.responses.stream(**fields) as events:
        deltas = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        response = events.get_final_response()
    assert deltas == response.output_text
    return response


@pytest.mark.parametrize("stream", [False, True])
def test_thought_and_text(demo, stream):
    response = respond(demo, "Why is the sky blue?", stream)
    assert [item.type for item in response.output] == ["reasoning", "message"] and response.status == "completed"
    assert response.output[0].content[0].text == "I know this one."
    assert response.output_text.endswith("Rayleigh scattering.")
    assert 0 < response.usage.output_tokens_details.reasoning_tokens < response.usage.output_tokens


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("effort", ["none", "high"])
def test_a_whole_tool_loop(demo, stream, effort):
    items = [{"role": "user", "content": "What is the weather in Oslo and Lima?"}]
    fields = {"tools": [TOOL, {"type": "web_search"}], "reasoning": {"effort": effort}}
    asked = respond(demo, items, stream, **fields)
    calls = [item for item in asked.output if item.type == "function_call"]
    assert [json.loads(call.arguments) for call in calls] == [{"city": "Oslo"}, {"city": "Lima"}]
    items += [item.model_dump(exclude={"parsed_arguments"}) for item in asked.output]
    items += [
        {"type": "function_call_output", "call_id": call.call_id, "output": degrees}
        for call, degrees in zip(calls, ("21", "17"), strict=True)
    ]
    answer = respond(demo, items, stream, **fields).output_text
    assert "21" in answer and "17" in answer


def test_a_custom_tool_gets_free_text(echo):
    tool = {"type": "custom", "name": "get_weather"}
    written = echo.writes('<|tool_call>call:get_weather{input:<|"|>Oslo<|"|>}<tool_call|><|tool_response>')
    fields = {"tools": [tool], "tool_choice": tool, "reasoning": {"effort": "none"}, "extra_body": written}
    call = respond(echo, "What is the weather in Oslo?", True, **fields).output[-1]
    assert (call.type, call.name, call.input) == ("custom_tool_call", "get_weather", "Oslo")
    result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "21"}
    before = respond(echo, "What is the weather in Oslo?", False, **fields).usage.input_tokens
    items = [{"role": "user", "content": "What is the weather in Oslo?"}, call.model_dump(), result]
    assert respond(echo, items, False, **fields).usage.input_tokens > before + 10


def test_a_picture_a_schema_and_a_short_budget(demo):
    class Person(pydantic.BaseModel):
        name: str
        age: int

    url = "data:image/png;base64," + base64.b64encode(Path("tests/parity/red-blue.png").read_bytes()).decode()
    parts = [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "Describe what you see."}]
    assert "red" in respond(demo, [{"role": "user", "content": parts}], False).output_text
    parsed = demo.client.responses.parse(
        model="any", input="Give me JSON for Ada, age 36.", text_format=Person, extra_body={"seed": 1}
    )
    assert parsed.output_parsed == Person(name="Ada", age=36)
    cut = respond(demo, "Count to 50.", False, max_output_tokens=30)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_what_needs_storage_is_refused_by_name(demo):
    for field, value in {
        "previous_response_id": "resp_1",
        "store": True,
        "background": True,
        "conversation": "c",
    }.items():
        with pytest.raises(openai.BadRequestError, match="stores no responses") as refusal:
            respond(demo, "Hello!", False, **{field: value})
        assert refusal.value.param == field
    with pytest.raises(openai.NotFoundError, match="stores no responses"):
        demo.client.responses.retrieve("resp_1")


def test_a_stream_that_fails_says_so(serve, doctored):
    events = serve("-m", doctored(0x7FC0)).client.responses.create(model="any", input="Hello!", stream=True)
    last = list(events)[-1]
    assert last.type == "response.failed" and "NaN" in last.response.error.message
