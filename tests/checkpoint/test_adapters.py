"""LoRA adapters on the command line: those that PEFT wrote, and those that fresco must refuse."""

import json
import math
import struct
import subprocess
import sys

import pytest
from support.adapters import DECODER, PROBE_ADAPTER, PROBE_MODEL, probe_tensors, write_adapter, write_part, zeros

QUERY = DECODER + "layers.0.self_attn.q_proj"


def parity(fresco, golden, *args):
    command = [sys.executable, "tests/parity/parity.py", golden, "--", fresco.binary, "generate", *args]
    return subprocess.run(command, capture_output=True, text=True)


def on_ranks(device, ranks):
    shared_card = ["--device", "cuda:0,0"] if ranks == 2 and "cuda" in device else device
    return [*shared_card, "--tensor-parallel", str(ranks)]


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("name", ["adapter-by-module", "adapter-nemo"])
def test_an_adapter_runs_as_in_peft(fresco, layouts, device, name, ranks):
    args = ["-m", PROBE_MODEL, "--lora", layouts / name, *on_ranks(device, ranks)]
    done = parity(fresco, layouts / f"{name}.json", *args)
    assert done.returncode == 0, done.stdout


def test_an_adapter_on_4_bit_weights_runs_as_in_peft(fresco, layouts, device):
    golden, model = layouts / "adapter-on-4bit.json", ["-m", layouts / "probe-4bit", *device]
    done = parity(fresco, golden, *model, "--lora", PROBE_ADAPTER)
    assert done.returncode == 0, done.stdout
    assert parity(fresco, golden, *model).returncode == 1  # the tolerance tells the adapter from none


def test_an_adapter_is_not_quantised_with_the_model(fresco, tmp_path):
    assert fresco("quantize", "-m", PROBE_MODEL, "--quantize", "int4", "-o", tmp_path / "out").returncode == 0
    lora = ["--lora", PROBE_ADAPTER, "--device", "cpu"]
    at_load = fresco.first_step(PROBE_MODEL, "--quantize", "int4", *lora)
    assert at_load == fresco.first_step(tmp_path / "out", *lora) != fresco.first_step(tmp_path / "out")


def test_a_reply_from_left_to_right_takes_only_the_encoders_delta(fresco, tmp_path):
    def reply(*args):
        command = ["generate", "-m", PROBE_MODEL, "--mode", "autoregressive", "-p", "Hi", "-n", "24", "--temp", "0"]
        return fresco(*command, *args).stdout

    encoder, decoder = (write_part(tmp_path / word, word) for word in ("encoder", "decoder"))
    assert reply("--lora", PROBE_ADAPTER) == reply("--lora", encoder) != reply() == reply("--lora", decoder)


def test_gemma_4_takes_an_adapter_under_its_own_names(fresco, layouts, tmp_path):
    """It has the weights of the probe model's encoder."""

    def reply(model, *args):
        return fresco(
            "generate", "-m", model, "--no-chat-template", "-p", "1 2", "-n", "8", "--temp", "0", *args
        ).stdout

    renamed = {name.replace("encoder.", ""): value for name, value in probe_tensors().items() if "encoder" in name}
    adapted = reply(layouts / "gemma4", "--lora", write_adapter(tmp_path / "gemma4", renamed))
    assert adapted == reply(PROBE_MODEL, "--mode", "autoregressive", "--lora", PROBE_ADAPTER)
    assert adapted != reply(layouts / "gemma4")


def refusal(fresco, adapter, model=PROBE_MODEL, code=1):
    return fresco.refusal("generate", "-m", model, "--lora", adapter, "-p", "Hi", code=code)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"use_dora": True}, "use_dora is set, and fresco does not support DoRA"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save is set"),
        ({"target_parameters": ["experts.down_proj"]}, "deltas on the routed experts"),
        ({"alora_invocation_tokens": [5]}, "alora_invocation_tokens is set"),
        ({"use_next_years_variant": 1}, "use_next_years_variant is set"),
        ({"lora_bias": True}, "lora_bias is set"),
        ({"bias": "all"}, "bias is"),
        ({"peft_type": "IA3"}, "peft_type is"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa_niter_4, which changes the base weights"),
        ({"r": 8}, "has the shape [4, 192], but this model and adapter_config.json imply [8, 192]"),
        ({"r": 513}, "r is 513"),
        ({"lora_alpha": None}, "lora_alpha is"),
        ({"rank_pattern": {"(": 4}}, "no regular expression"),
        ({"rank_pattern": {"q_proj": "4"}}, "rank_pattern.q_proj is"),
    ],
)
def test_a_setting_that_is_not_supported_is_refused_by_name(fresco, tmp_path, settings, words):
    assert words in refusal(fresco, write_adapter(tmp_path / "adapter", **settings))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        (QUERY + ".lora_magnitude_vector", "belongs to DoRA"),
        (QUERY + ".lora_B.bias", "fresco cannot adapt"),
        (DECODER + "layers.0.experts.lora_A.weight", "routed experts"),
        (DECODER + "layers.0.router.proj.lora_A.weight", "their router"),
        (DECODER + "layers.1.self_attn.v_proj.lora_A.weight", "this model lacks"),
        (DECODER + "layers.4.mlp.up_proj.lora_A.weight", "this model lacks"),
        (DECODER + "embed_tokens.lora_embedding_A", "fresco cannot adapt"),
        ("base_model.model.model.encoder.vision_tower.encoder.layers.0.mlp.up_proj.lora_A.weight", "vision tower"),
        ("base_model.model.lm_head.weight", "fully trained"),
    ],
)
def test_no_tensor_is_skipped(fresco, tmp_path, name, words):
    line = refusal(fresco, write_adapter(tmp_path / "adapter", probe_tensors() | {name: zeros(4, 128)}))
    assert f"tensor {name} " in line and words in line


def test_tensors_that_do_not_fit_are_refused(fresco, tmp_path):
    def with_tensors(tensors):
        return refusal(fresco, write_adapter(tmp_path / "adapter", tensors))

    a, b = (f"{QUERY}.lora_{factor}.weight" for factor in "AB")
    own = {name: probe_tensors()[name] for name in (a, b)}
    assert f"{a} has the shape [4, 2816]" in with_tensors(own | {a: zeros(4, 2816)})
    assert f"lacks tensor {b}" in with_tensors({a: own[a]})
    assert "no tensor" in with_tensors({})
    assert "for the second time" in with_tensors(own | {name.replace("decoder.", ""): own[name] for name in own})
    for value in (math.nan, math.inf, 3e38):  # the last is finite until it is scaled
        shape, data = own[b]
        assert f"{b} has a value that is not finite" in with_tensors(
            own | {b: (shape, data[:-4] + struct.pack("<f", value))}
        )


def test_the_wrong_folder_is_explained(fresco, tmp_path):
    assert "is no LoRA adapter" in refusal(fresco, PROBE_MODEL)
    assert "is no LoRA adapter" in refusal(fresco, "missing")
    assert "names no adapter" in refusal(fresco, "", code=2)
    assert "give it to --lora" in fresco.refusal("generate", "-m", PROBE_ADAPTER, "-p", "Hi", code=1)
    pickled = write_adapter(tmp_path / "adapter")
    (pickled / "adapter_model.safetensors").rename(pickled / "adapter_model.bin")
    assert "pickle" in refusal(fresco, pickled)


def test_a_trace_never_overwrites_the_adapter(fresco, tmp_path):
    adapter = write_adapter(tmp_path / "adapter")
    args = ["-m", PROBE_MODEL, "--lora", adapter, "-p", "Hi", "--trace", adapter / "adapter_config.json"]
    assert "would overwrite" in fresco.refusal("generate", *args, code=2)


def test_inspect_checks_and_counts_adapters(fresco, tmp_path):
    assert "\nadapters " in fresco("inspect", PROBE_MODEL, "--lora", PROBE_ADAPTER).stdout
    dora = write_adapter(tmp_path / "adapter", use_dora=True)
    assert "DoRA" in fresco.refusal("inspect", PROBE_MODEL, "--lora", dora, code=1)


def test_bench_runs_an_adapter(fresco):
    def report(*args):
        small = ["bench", "-m", PROBE_MODEL, "--prompt-tokens", "70", "--canvas", "20", "--steps", "1", "--json"]
        return json.loads(fresco(*small, *args).stdout)

    base, probe, random = report(), report("--lora", PROBE_ADAPTER), report("--lora-rank", "33")
    assert base["weight_bytes"] < probe["weight_bytes"] < random["weight_bytes"]
    assert base["busiest_expert_load"] not in (probe["busiest_expert_load"], random["busiest_expert_load"])
