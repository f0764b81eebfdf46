import datetime
import decimal
import enum
import json
import random
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import jsonschema
import openai
import pydantic
import pytest
import schemas

PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}},
    "required": ["name", "age"],
    "additionalProperties": False,
}


def json_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def strict_call(schema):
    tool = {"type": "function", "function": {"name": "f", "parameters": schema, "strict": True}}
    return {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False}


def least_budget(server, **fields):
    refusal = server.ask(**fields, max_tokens=1).json["error"]
    assert refusal["param"] == "max_tokens", refusal
    return int(re.search(r"may need (\d+) tokens", refusal["message"])[1])


def streamed_value(server, fields):
    """The answer, or the call's arguments. None for a call that was dropped because the budget shaped it."""
    chunks = list(server.client.chat.completions.create(model="any", messages=[], stream=True, extra_body=fields))
    deltas = [chunk.choices[0].delta for chunk in chunks]
    calls = [call.function.arguments for delta in deltas for call in delta.tool_calls or []]
    if "tools" in fields and not calls:
        assert chunks[-1].choices[0].finish_reason == "length"
        return None
    return json.loads("".join(calls or [delta.content or "" for delta in deltas]))


# Of the 170 calls, those that the budget shapes are dropped. The probe model hardly ever ends one by itself.
@pytest.mark.parametrize(("model", "least_calls"), [("models/demo", 10), ("tests/parity/probe-model", 1)])
def test_500_replies_fit_their_schemas(serve, model, least_calls):
    server = serve("-m", model, "--parallel", "4")

    def five_replies(index):
        rng = random.Random(f"{model} {index}")
        schema = schemas.schema(rng, must_be_object=index % 3 == 0)
        demand = strict_call(schema) if index % 3 == 0 else json_schema(schema)
        least = least_budget(server, **demand)
        delivered = []
        for spare, canvas in [(0, 64), (1, 16), (7, 32), (60, 32), (280, 256)]:
            fields = server.question(
                rng.choice(["Give me JSON for Ada, age 36.", "Count to 150.", "Tell me a story."]),
                **demand,
                max_tokens=least + spare,
                seed=rng.randrange(1000),
                enable_thinking=rng.random() < 0.5,
                max_denoising_steps=rng.randint(1, 3),
                diffusion_max_canvas_length=canvas,
                diffusion_sampler=rng.choice(["entropy-bound", "confidence-threshold"]),
            )
            value = streamed_value(server, fields)
            if value is None and "tools" in fields:
                continue
            jsonschema.validate(value, schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)
            delivered.append("call" if "tools" in fields else "answer")
        return delivered

    assert set(schemas.FORMATS) <= set(jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers)
    with ThreadPoolExecutor(4) as pool:
        delivered = [kind for five in pool.map(five_replies, range(100)) for kind in five]
    assert delivered.count("answer") == 330 and delivered.count("call") >= least_calls


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    size: Size = pydantic.Field(description="At the shoulder.")


class Owner(pydantic.BaseModel):
    id: uuid.UUID
    born: datetime.date
    seen: datetime.datetime | None
    savings: decimal.Decimal
    place: tuple[float, float]
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]] = pydantic.Field(min_length=2)
    friends: list["Owner"]


def test_the_openai_package_parses_nested_models(echo, serve_probe):
    owner = Owner(
        id=uuid.UUID(int=1),
        born=datetime.date(1815, 12, 10),
        seen=None,
        savings=decimal.Decimal(7),
        place=(1, 2),
        pets=[Cat(kind="cat", lives=9), Dog(kind="dog", size=Size.SMALL)],
        friends=[],
    )
    common = {"model": "any", "messages": [{"role": "user", "content": "Hello!"}], "max_tokens": 300}
    parse = echo.client.chat.completions.parse
    answer = echo.writes(f"{owner.model_dump_json()}<turn|>")
    assert parse(**common, response_format=Owner, extra_body=answer).choices[0].message.parsed == owner

    arguments = re.sub(r'"(\w+)":', r"\1:", json.dumps(owner.model_dump(mode="json"), sort_keys=True, separators=",:"))
    call = echo.writes(f"""<|tool_call>call:Owner{arguments.replace('"', '<|"|>')}<tool_call|><|tool_response>""")
    tools = [openai.pydantic_function_tool(Owner)]
    message = parse(**common, tools=tools, tool_choice="required", extra_body=call).choices[0].message
    assert message.tool_calls[0].function.parsed_arguments == owner

    # The probe model never ends by itself. Its JSON is closed for it, and the client is told so.
    with pytest.raises(openai.LengthFinishReasonError) as cut:
        serve_probe("--max-denoising-steps", "2").client.chat.completions.parse(**common, response_format=Owner, seed=1)
    assert len(Owner.model_validate_json(cut.value.completion.choices[0].message.content).pets) >= 2


@pytest.mark.parametrize("thinking", [True, False])
def test_the_demo_models_answer_survives(demo, thinking):
    for seed in range(8):
        fields = json_schema(PERSON) | {"seed": seed, "enable_thinking": thinking, "max_tokens": 256}
        message = demo.ask("Give me JSON for Ada, age 36.", **fields).json["choices"][0]["message"]
        assert json.loads(message["content"]) == {"name": "Ada", "age": 36}
        assert ("reasoning_content" in message) == thinking


def test_the_schema_is_shown_as_it_was_written(demo):
    prompt = demo.post("/apply-template", demo.question(**json_schema(PERSON))).json["prompt"]
    assert json.dumps(PERSON, separators=(",", ":")) in prompt.split("<turn|>")[0]


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions"])
def test_a_regex_holds_for_the_whole_answer(serve, path):
    server = serve("--reasoning-format", "none")
    choice = server.post(path, server.question(regex=r"(é|😀){3}-\d+")).json["choices"][0]
    assert re.fullmatch(r"(é|😀){3}-\d+", choice.get("text") or choice["message"]["content"])


def test_a_call_that_the_model_begins_is_held_to_its_tool(demo):
    city = {"type": "object", "properties": {"city": {"enum": ["Lima", "Rome"]}}, "required": ["city"]}
    tool = {"type": "function", "function": {"name": "get_weather", "parameters": city, "strict": True}}
    message = demo.ask("What is the weather in Oslo?", tools=[tool], max_tokens=256).json["choices"][0]["message"]
    jsonschema.validate(json.loads(message["tool_calls"][0]["function"]["arguments"]), city)
    assert "15" in demo.ask("What is 7 + 8?", tools=[tool]).json["choices"][0]["message"]["content"]


def test_a_thinking_budget(serve):
    server = serve("--reasoning-budget", "2")

    def thought(**fields):
        return server.ask("What is 7 + 8?", **fields).json["choices"][0]["message"].get("reasoning_content")

    assert (thought(), thought(reasoning_budget=0), thought(reasoning_budget=-1)) == ("I add", None, "I add 7 and 8.")


def test_bad_constraints_are_refused_with_their_place(demo):
    doubling = {
        str(level): {"type": "array", "minItems": 2, "prefixItems": [{"$ref": f"#/$defs/{level + 1}"}] * 2}
        for level in range(40)
    }
    cases = [
        (
            json_schema({"properties": {"a": {"contains": {}}}}),
            "response_format.json_schema.schema.properties.a.contains",
        ),
        (json_schema({"type": "string", "minLength": 2, "maxLength": 1}), "response_format.json_schema.schema"),
        (json_schema({"$ref": "#/$defs/0", "$defs": doubling | {"40": {}}}), None),
        (strict_call({"type": "string"}), "tools[0].parameters"),
        ({"regex": ".*a.{40}"}, "regex"),
        ({"regex": "a", "stop": "b"}, "stop"),
        ({"tool_choice": "required"}, "tool_choice"),
    ]
    for fields, place in cases:
        refusal = demo.ask(**fields)
        assert (refusal.status, refusal.json["error"]["param"]) == (400, place), refusal.text
    assert demo.ask().status == 200


@pytest.mark.parametrize(("flags", "reused"), [([], 192), (["--no-prefix-cache"], 0)])
def test_cached_tokens_are_reported(serve, flags, reused):
    server = serve(*flags)
    usages = [server.ask("1" * 200).json["usage"]["prompt_tokens_details"]["cached_tokens"] for _ in range(2)]
    assert usages == [0, reused]
    assert server.metric("cached_tokens_total") == reused
