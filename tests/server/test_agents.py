"""What coding agents send, and what they need back."""

import base64
import json
from pathlib import Path

import pytest
from conftest import CHAT

RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
PDF = base64.b64encode(b"%PDF-1.4").decode()
PNG = base64.b64encode(Path("tests/parity/red-blue.png").read_bytes()).decode()
GO = {"role": "user", "content": "Go."}
# All that the Open Responses schema requires of a response.
RESPONSE_MEMBERS = """id object created_at completed_at status incomplete_details model previous_response_id instructions
    output error tools tool_choice truncation parallel_tool_calls text top_p presence_penalty frequency_penalty
    top_logprobs temperature reasoning usage max_output_tokens max_tool_calls store background service_tier metadata
    safety_identifier prompt_cache_key"""


def calls(echo, name, arguments=""):
    return echo.writes(f"<|tool_call>call:{name}{{{arguments}}}<tool_call|><|tool_response>")


def count(server, **fields):
    response = server.post(MESSAGES + "/count_tokens", fields)
    assert response.status == 200, response.text
    return response.json["input_tokens"]


def test_a_call_comes_back_in_its_namespace(echo):
    members = [{"type": "function", "name": "list"}, {"type": "custom", "name": "patch"}]
    body = {"input": "Go.", "tools": [{"type": "namespace", "name": space, "tools": members} for space in ("a", "b")]}
    item = echo.post(RESPONSES, body | calls(echo, "b__list")).json["output"][0]
    assert (item["type"], item["namespace"], item["name"]) == ("function_call", "b", "list")
    item = echo.post(RESPONSES, body | calls(echo, "a__patch", 'input:<|"|>+x<|"|>')).json["output"][0]
    assert (item["type"], item["namespace"], item["input"]) == ("custom_tool_call", "a", "+x")
    body["tools"].append({"type": "function", "name": "a__list"})
    assert echo.post(RESPONSES, body).json["error"]["param"] == "tools[2].name"


def test_a_custom_tool_in_chat(echo):
    fields = {"tools": [{"type": "custom", "custom": {"name": "sql"}}], **calls(echo, "sql", 'input:<|"|>a "b"<|"|>')}
    message = echo.client.chat.completions.create(model="any", messages=[GO], extra_body=fields).choices[0].message
    assert (message.tool_calls[0].custom.name, message.tool_calls[0].custom.input) == ("sql", 'a "b"')
    prompt = echo.post("/apply-template", {"messages": [GO, message.model_dump()]}).json["prompt"]
    assert 'call:sql{input:<|"|>a "b"<|"|>}' in prompt


def test_a_tool_that_is_not_allowed_is_neither_shown_nor_called(echo):
    tools = [{"type": "function", "function": {"name": name}} for name in ("read", "erase")]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools[:1]}}
    body = {"messages": [GO], "tools": tools, "tool_choice": choice}
    assert "erase" not in echo.post("/apply-template", body).json["prompt"]
    assert "tool_calls" in echo.post(CHAT, body | calls(echo, "read")).json["choices"][0]["message"]
    assert "tool_calls" not in echo.post(CHAT, body | calls(echo, "erase")).json["choices"][0]["message"]

    tools = [{"type": "function", "name": name} for name in ("read", "erase")]
    body = {
        "input": "Go.",
        "tools": tools,
        "tool_choice": {"type": "allowed_tools", "mode": "required", "tools": tools[:1]},
    }
    output = echo.post(RESPONSES, body | calls(echo, "erase") | {"parallel_tool_calls": False}).json["output"]
    assert [item["name"] for item in output] == ["read"]


@pytest.mark.parametrize("stream", [False, True])
def test_the_clients_own_tool_search(echo, stream):
    body = {"input": [GO], "tools": [{"type": "tool_search", "execution": "client"}]}
    text = echo.post(RESPONSES, body | calls(echo, "tool_search", "limit:3") | {"stream": stream}).text
    (search,) = (json.loads(text.rpartition("data: ")[2])["response"] if stream else json.loads(text))["output"]
    assert (search["type"], search["execution"], search["arguments"]) == ("tool_search_call", "client", {"limit": 3})
    found = [{"type": "namespace", "name": "sky", "tools": [{"type": "function", "name": "moon"}]}]
    body["input"] += [search, {"type": "tool_search_output", "call_id": search["call_id"], "tools": found}]
    item = echo.post(RESPONSES, body | calls(echo, "sky__moon")).json["output"][-1]
    assert (item["namespace"], item["name"]) == ("sky", "moon")


def test_hosted_tools_alone_are_refused(echo):
    for path, body in [
        (RESPONSES, {"input": "Go.", "tools": [{"type": "web_search"}]}),
        (MESSAGES, {"messages": [GO], "tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
    ]:
        refusal = echo.post(path, body)
        assert refusal.status == 400 and "tools[0].type is web_search" in refusal.text


def test_a_deferred_tool_is_shown_once_it_is_loaded(echo):
    deferred = {"name": "label", "description": "1" * 200, "defer_loading": True}
    tools = [{"name": "find"}, deferred]
    assert count(echo, messages=[GO], tools=tools) == count(echo, messages=[GO], tools=tools[:1])
    for block in [
        {"type": "tool_reference", "tool_name": "label"},
        {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "label"}},
    ]:
        assert count(echo, messages=[{"role": "user", "content": [block]}], tools=tools) > 200
    hosted_search = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    assert count(echo, messages=[GO], tools=[*tools, hosted_search]) > 200, "nothing could load it"


def test_earlier_thoughts_are_kept_if_the_client_asks(echo):
    thought = {"type": "thinking", "thinking": "1" * 100, "signature": ""}
    messages = [GO, {"role": "assistant", "content": [thought, {"type": "text", "text": "Done."}]}] * 3 + [GO]

    def thoughts_shown(keep):
        edits = {"edits": [{"type": "clear_thinking_20251015", "keep": keep}]}
        return (count(echo, messages=messages, context_management=edits) - count(echo, messages=messages)) // 100

    assert [thoughts_shown(keep) for keep in ("all", {"type": "thinking_turns", "value": 2}, None)] == [3, 2, 1]
    edits = {"edits": [{"type": "compact_20260112"}]}
    assert (
        "context_management.edits[0].type" in echo.post(MESSAGES, {"messages": [GO], "context_management": edits}).text
    )


@pytest.mark.parametrize(
    ("path", "key", "part"),
    [
        (CHAT, "messages", {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{PDF}"}}),
        (CHAT, "messages", {"type": "image_url", "image_url": f"data:image/png;base64,{PDF}"}),
        (CHAT, "messages", {"type": "image_url", "image_url": "file:///chart.png"}),
        (RESPONSES, "input", {"type": "input_file", "file_id": "file-1"}),
        (MESSAGES, "messages", {"type": "document", "source": {"type": "base64", "data": PDF}}),
        (MESSAGES, "messages", {"type": "container_upload", "file_id": "file-1"}),
    ],
)
def test_an_unreadable_part_is_refused_only_while_it_is_new(echo, path, key, part):
    def send(*messages):
        return echo.post(path, {key: messages, "max_tokens": 1, "max_output_tokens": 1})

    def prompt_tokens(content):
        usage = send({"role": "user", "content": content}, {"role": "assistant", "content": "Seen."}, GO).json["usage"]
        return usage.get("prompt_tokens") or usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)

    refusal = send({"role": "user", "content": [part]})
    assert refusal.status == 400 and f"{key}[0].content[0]" in refusal.text
    assert prompt_tokens([part]) > prompt_tokens([]) + 10, "the model is told"


def test_audio_is_refused_in_the_history_too(echo):
    audio = {"role": "user", "content": [{"type": "input_audio", "input_audio": {}}]}
    assert echo.post(CHAT, {"messages": [audio, {"role": "assistant", "content": "Heard."}, GO]}).status == 400


def test_a_long_history_of_pictures_goes_on(demo):
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    turn = [{"role": "user", "content": [picture]}, {"role": "assistant", "content": "Seen."}]
    assert demo.post(MESSAGES, {"max_tokens": 1, "messages": [*turn * 20, GO]}).status == 200


def test_a_reply_is_continued(echo):
    begun = [GO, {"role": "assistant", "content": "One,"}]
    reply = echo.post(MESSAGES, {"messages": begun} | echo.writes(" two.<turn|>")).json
    assert reply["content"] == [{"type": "text", "text": " two."}]
    prompt = echo.post("/apply-template", {"messages": begun, "continue_final_message": True, "think": False}).json
    assert prompt["prompt"].endswith("model\nOne,") and len(prompt["tokens"]) == reply["usage"]["input_tokens"]


def test_a_response_has_every_member_from_its_first_event_on(echo):
    text = echo.post(RESPONSES, {"input": "Go.", "stream": True} | echo.writes("Hi.<turn|>")).text
    events = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]
    responses = [event["response"] for event in events if "response" in event]
    assert len(responses) == 3 and all(set(RESPONSE_MEMBERS.split()) <= set(response) for response in responses)
    assert [response["completed_at"] is None for response in responses] == [True, True, False]


def test_one_model_and_the_fingerprint(serve):
    plain, quantised = serve("--alias", "owner/name"), serve("--quantize", "int8")
    assert plain.client.models.retrieve("owner/name").id == "owner/name"
    assert plain.get("/v1/models/other").json["error"]["code"] == "model_not_found"
    prints = [server.ask(max_tokens=1).json["system_fingerprint"] for server in (plain, plain, quantised)]
    assert prints[0] == prints[1] != prints[2]
