"""What a client gets for a given output of the model: the echo model writes it, through the grammar and the wire."""

import json
from pathlib import Path

import pytest
from test_structured import PERSON, json_schema

from tools.echo_model import write_echo_model, write_stuck_model

CASES = [
    case
    for name in ("model_outputs", "field_outputs")
    for case in json.loads(Path(f"tests/cases/{name}.json").read_text())
]
AFTER_A_RESULT = [
    {"role": "user", "content": "Go on."},
    {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "ping", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "c", "content": "4"},
]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def function(name, **members):
    return {"type": "function", "function": {"name": name, "parameters": CITY} | members}


def outcome(server, stream=False, **fields):
    """The reply in the shape of a case's `expect`."""
    response = server.ask(**{"enable_thinking": False, "max_tokens": 300} | fields, stream=stream)
    assert response.status == 200, response.text
    texts = (
        [line[6:] for line in response.text.splitlines() if line.startswith("data: {")] if stream else [response.text]
    )
    choices = [json.loads(text)["choices"][0] for text in texts]
    parts = [choice["delta" if stream else "message"] for choice in choices]
    calls = [call["function"] for part in parts for call in part.get("tool_calls", [])]
    return {
        "content": "".join(part.get("content") or "" for part in parts).strip(),
        "reasoning": "".join(part.get("reasoning_content", "") for part in parts).strip(),
        "tool_calls": [{"name": call["name"], "arguments": json.loads(call["arguments"])} for call in calls],
        "finish_reason": choices[-1]["finish_reason"],
    }


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_recorded_output(echo, serve, tmp_path, case):
    if "model" in case:
        model = write_echo_model(tmp_path / "model")
        for removed in case["model"]:
            (model / removed).unlink()
        echo = serve("-m", model)
    fields = echo.writes(case["output"]) | case.get("request", {})
    if fields.pop("starts_in_thought", False):
        fields |= {"messages": AFTER_A_RESULT, "enable_thinking": True}
    fields["max_tokens"] = len(fields["diffusion_seed_canvas"]) + (0 if case["ended"] == "limit" else 64)
    for stream in (False, True):
        got = outcome(echo, stream, **fields)
        assert {key: got[key] for key in case["expect"]} == case["expect"]


@pytest.mark.parametrize("mode", ["diffusion", "autoregressive"])
@pytest.mark.parametrize("more", [{}, json_schema(PERSON)], ids=["free", "beside a format"])
@pytest.mark.parametrize("strict", [False, True])
def test_an_undeclared_call_never_becomes_a_declared_one(demo, mode, more, strict):
    tools = [function("set_weather", strict=strict, description="Get the weather in a city.")]
    got = outcome(
        demo,
        messages=demo.question("What is the weather in Oslo?")["messages"],
        tools=tools,
        mode=mode,
        temperature=0,
        **more,
    )
    assert "set_weather" not in [call["name"] for call in got["tool_calls"]]
    assert more or got["tool_calls"] == [{"name": "get_weather", "arguments": {"city": "Oslo"}}]


def test_a_strict_call_behind_a_broken_one_is_delivered_only_if_it_is_valid(echo):
    tools = [function("loose"), function("tight", strict=True)]
    broken = '<|tool_call>call:loose{a:<|"|>x,b:1}<tool_call|>'
    for city, delivered in [('<|"|>Rome<|"|>', [{"name": "tight", "arguments": {"city": "Rome"}}]), ("7", [])]:
        output = broken + "<|tool_call>call:tight{city:" + city + "}<tool_call|><turn|>"
        assert outcome(echo, tools=tools, **echo.writes(output))["tool_calls"] == delivered


def sweep(server, budgets, **fields):
    """The outcome at each budget that is not refused."""
    allowed = [budget for budget in budgets if server.ask(**fields, max_tokens=budget).status == 200]
    return [outcome(server, **fields, max_tokens=budget) for budget in allowed]


def test_an_answer_that_the_budget_shaped_is_valid_and_says_so(echo):
    whole = {"name": "Ada Augusta King of Lovelace", "age": 36}
    got = sweep(echo, range(16, 60, 2), **json_schema(PERSON), **echo.writes(json.dumps(whole) + "<turn|>"))
    assert {each["finish_reason"] for each in got} == {"length", "stop"}
    for each in got:
        assert set(json.loads(each["content"])) == {"name", "age"}
        assert json.loads(each["content"]) == whole or each["finish_reason"] == "length"


def test_a_call_that_the_budget_shaped_is_dropped(echo):
    output = '<|tool_call>call:f{city:<|"|>Newcastle upon Tyne and Gateshead<|"|>}<tool_call|><turn|>'
    got = sweep(echo, range(10, 50, 2), tools=[function("f")], tool_choice="required", **echo.writes(output))
    whole = [{"name": "f", "arguments": {"city": "Newcastle upon Tyne and Gateshead"}}]
    assert (got[0]["tool_calls"], got[0]["finish_reason"]) == ([], "length")
    assert (got[-1]["tool_calls"], got[-1]["finish_reason"]) == (whole, "tool_calls")
    assert all(each["tool_calls"] in ([], whole) and each["content"] == "" for each in got)


def test_the_budget_is_honest_in_autoregressive_mode_too(demo):
    fields = demo.question(
        "What is the weather in New York?", mode="autoregressive", temperature=0, enable_thinking=False
    )
    del fields["max_tokens"]
    got = sweep(demo, range(8, 40, 2), **fields, tools=[function("get_weather")], tool_choice="required")
    assert {each["finish_reason"] for each in got} == {"length", "tool_calls"}
    assert all(each["tool_calls"] in ([], got[-1]["tool_calls"]) for each in got)


def test_a_large_enum_keeps_every_value(serve, tmp_path):
    echo = serve("-m", write_echo_model(tmp_path / "model", context=65536))
    values = [f"{number:x}" for number in range(4400)] + ["Zwickau"]
    assert outcome(echo, **json_schema({"enum": values}), **echo.writes('"Zwickau"<turn|>'))["content"] == '"Zwickau"'


@pytest.mark.parametrize(("words", "mode"), [(["▁the"], "diffusion"), (["▁the", "▁a"], "autoregressive")])
def test_a_loop_ends_the_reply(serve, tmp_path, words, mode):
    server = serve("-m", write_stuck_model(tmp_path / "model", *words))
    reply = server.ask(max_tokens=None, temperature=0, mode=mode).json
    assert reply["choices"][0]["finish_reason"] == "length" and 2048 <= reply["usage"]["completion_tokens"] <= 2304
    server.wait_until(lambda: "ended in a loop" in server.log.read_text())


def test_a_loop_in_a_format_is_closed_and_a_flag_lets_loops_run(serve, tmp_path):
    model = write_stuck_model(tmp_path / "model", "▁the")
    choice = serve("-m", model).ask(max_tokens=None, regex="[a-z ]*[.]").json["choices"][0]
    assert choice["finish_reason"] == "length" and choice["message"]["content"].endswith("the.")
    assert serve("-m", model, "--allow-loops").ask(max_tokens=2600).json["usage"]["completion_tokens"] == 2600
