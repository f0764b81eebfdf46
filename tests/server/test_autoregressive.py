import json
import math
import random

import jsonschema
import pytest
import schemas
from test_structured import json_schema, least_budget, streamed_value, strict_call

MODE = {"mode": "autoregressive"}


def message_of(response):
    assert response.status == 200, response.text
    return response.json["choices"][0]["message"]


def test_the_demo_model_thinks_calls_and_sees(demo):
    message = message_of(demo.ask("What is 7 + 8?", **MODE))
    assert (message["reasoning_content"], message["content"]) == ("I add 7 and 8.", "The answer is 15.")
    assert message_of(demo.ask("What is 7 + 8?", **MODE, reasoning_budget=2))["reasoning_content"] == "I add"
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": city}}]
    (call,) = message_of(demo.ask("What is the weather in Oslo?", **MODE, tools=tools))["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": "Oslo"}


def test_the_sampling_fields_are_honoured(serve_probe):
    server = serve_probe("--mode", "autoregressive")

    def tokens(**fields):
        body = {"prompt": [600, 601], "max_tokens": 60, "logprobs": 1, "seed": 1} | fields
        return server.post("/v1/completions", body).json["choices"][0]["logprobs"]["tokens"]

    greedy = tokens(temperature=0)
    assert tokens() == tokens() != tokens(seed=2)
    assert greedy == tokens(top_k=1) == tokens(top_p=0) == tokens(min_p=1) != tokens()
    for penalty in ({"presence_penalty": 2}, {"frequency_penalty": 2}, {"repetition_penalty": 5}):
        assert len(set(tokens(temperature=0, **penalty))) > len(set(greedy)), penalty


def test_logprobs_are_the_models_own(demo):
    choice = demo.ask("Tell me a story.", **MODE, logprobs=True, top_logprobs=20).json["choices"][0]
    entries = choice["logprobs"]["content"]
    assert "".join(entry["token"] for entry in entries) == choice["message"]["content"]
    assert all(0.9 < sum(math.exp(top["logprob"]) for top in entry["top_logprobs"]) < 1.0001 for entry in entries[:2])
    assert min(entry["logprob"] for entry in entries) < -1  # the hero is one of many


@pytest.mark.parametrize("model", ["models/demo", "tests/parity/probe-model"])
def test_constraints_hold(serve, model):
    server = serve("-m", model, "--mode", "autoregressive")
    for index in range(30):
        rng = random.Random(index)
        schema = schemas.schema(rng, must_be_object=index % 3 == 0)
        demand = strict_call(schema) if index % 3 == 0 else json_schema(schema)
        budget = least_budget(server, **demand) + rng.choice([0, 1, 30])
        fields = server.question(**demand, max_tokens=budget, top_k=rng.choice([0, 3]), temperature=index % 2)
        value = streamed_value(server, fields)
        if value is not None or "tools" not in fields:  # a call that the budget shaped is dropped
            jsonschema.validate(value, schema)
