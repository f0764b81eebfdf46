"""A request's `model` picks a LoRA adapter."""

import pytest
from support.adapters import PROBE_ADAPTER, PROBE_MODEL, write_part

STEPS = {"max_tokens": 16, "max_denoising_steps": 2}
LONG = "0123456789" * 30


@pytest.fixture
def server(serve_probe, tmp_path):
    return serve_probe(
        "--lora", f"whole={PROBE_ADAPTER}", "--lora", f"acme/half={write_part(tmp_path / 'a', 'decoder')}"
    )


def answer(server, model, text="Hello!"):
    reply = server.post("/v1/completions", server.question(text, model=model, **STEPS)).json
    return reply["choices"][0]["text"], reply["model"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_models_lists_each_adapter_with_its_parent(server):
    models = [(model["id"], model.get("parent")) for model in server.get("/v1/models").json["data"]]
    assert models == [("probe-model", None), ("whole", "probe-model"), ("acme/half", "probe-model")]
    assert server.client.models.retrieve("acme/half").parent == "probe-model"
    assert "probe-model, whole, acme/half" in server.get("/v1/models/other").text


def test_model_picks_an_adapter_and_any_other_name_is_the_base(server, serve_probe):
    base, whole, half = (answer(server, name) for name in ("probe-model", "whole", "acme/half"))
    assert len({base[0], whole[0], half[0]}) == 3
    assert (base[1], whole[1], half[1]) == ("probe-model", "whole", "acme/half")
    assert answer(server, "gpt-4") == answer(server, None) == base == answer(serve_probe(), "whole")
    everywhere = serve_probe("--lora", str(PROBE_ADAPTER))
    assert answer(everywhere, "gpt-4")[:2] == (whole[0], "probe-model")
    assert len(everywhere.get("/v1/models").json["data"]) == 1


@pytest.mark.parametrize(
    ("route", "fields", "result"),
    [
        ("/v1/chat/completions", {}, lambda reply: reply["choices"]),
        ("/v1/messages", {}, lambda reply: reply["content"]),
        ("/v1/responses", {"input": "Hi", "max_output_tokens": 16}, lambda reply: reply["output"][-1]["content"]),
        (
            "/v1/systemone",
            {"state": "Hi", "questions": {"ok": {"type": "noul", "instructions": "Is it?"}}},
            lambda reply: reply["answers"],
        ),
    ],
)
def test_every_route_picks_by_model(server, route, fields, result):
    body = {"messages": [{"role": "user", "content": "Hi"}], "seed": 1} | STEPS | fields
    base, whole = (server.post(route, body | {"model": name}).json for name in ("other", "whole"))
    assert (base["model"], whole["model"]) == ("probe-model", "whole")
    assert result(base) != result(whole)


def test_ollama_lists_and_picks_adapters_by_their_tagged_names(server):
    def reply(model):
        options = {"seed": 1, "num_predict": 16, "max_denoising_steps": 2}
        body = {"model": model, "prompt": "Hi", "raw": True, "stream": False, "options": options}
        return server.post("/api/generate", body).json["response"]

    for route in ("/api/tags", "/api/ps"):
        names = [model["name"] for model in server.get(route).json["models"]]
        assert names == ["probe-model:latest", "whole:latest", "acme/half:latest"]
    assert reply("whole:latest") == reply("whole") != reply("probe-model:latest")


def test_adapters_never_share_a_cached_page(server):
    names = ("probe-model", "whole", "acme/half")
    first = [answer(server, name, LONG) for name in names]
    again = [answer(server, name, LONG) for name in names]
    assert [cached for _, _, cached in first] == [0, 0, 0]
    assert all(cached >= 256 for _, _, cached in again)
    assert [reply[:2] for reply in again] == [reply[:2] for reply in first]


def test_the_variable_takes_a_list(serve):
    server = serve("-m", PROBE_MODEL, env={"LLAMA_ARG_LORA": f"a={PROBE_ADAPTER},b={PROBE_ADAPTER}"})
    assert [model.id for model in server.client.models.list()] == ["probe-model", "a", "b"]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (["a=", "a="], "two adapters have the name a"),
        (["a=", ""], "give each of --lora a name"),
        (["probe-model="], "names both the model and an adapter"),
    ],
)
def test_names_must_be_distinct(fresco, names, words):
    flags = [word for name in names for word in ("--lora", f"{name}{PROBE_ADAPTER}")]
    done = fresco("serve", "--port", "0", "-m", PROBE_MODEL, *flags)
    assert done.returncode == 2 and words in done.stderr
