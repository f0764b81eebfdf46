import json

import pytest


def warnings_of(fresco, model):
    done = fresco("generate", "-m", model, "-p", "Hello!", "-n", "1")
    assert done.returncode == 0, done.stderr
    return [line for line in done.stderr.splitlines() if line.startswith("Warning")]


def update(path, changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_settings_that_fresco_follows_get_no_warning(fresco, model):
    update(model / "generation_config.json", {"do_sample": True, "temperature": 1.0, "top_k": 64, "min_p": None})
    update(model / "generation_config.json", {"output_attentions": False, "output_hidden_states": False})
    assert warnings_of(fresco, model) == []


def test_each_unknown_sampler_setting_is_named(fresco, model):
    settings = {"temperature_mode": "adaptive", "temperature": 0.7, "sampler_config": {"power\n\x1b": 0.5}}
    update(model / "generation_config.json", settings)
    names = [line.split('"')[1] for line in warnings_of(fresco, model)]
    assert names == ["temperature", "temperature_mode", r"sampler_config.power\n\u001b"]


@pytest.mark.parametrize("file", ["chat_template.jinja", "chat_template.json", "tokenizer_config.json"])
def test_an_unknown_chat_template_is_named(fresco, model, file):
    (model / file).write_text(json.dumps({"chat_template": "{{ messages }}"}))
    (warning,) = warnings_of(fresco, model)
    assert f"chat template in {file}" in warning


def test_a_damaged_template_file_does_not_stop_the_model(fresco, model):
    (model / "tokenizer_config.json").write_text("{")
    (warning,) = warnings_of(fresco, model)
    assert "not checked" in warning
