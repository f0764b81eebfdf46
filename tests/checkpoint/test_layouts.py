"""Quantised models, run as a user would: those that other libraries wrote, and those that fresco quantises."""

import json
import resource
import shutil
from pathlib import Path

import pytest

LAYOUTS = ["mlx-4bit", "mlx-8bit", "fp8-dynamic", "awq", "nvfp4-redhat", "nvfp4-nvidia", "q8_0.gguf"]
LAYOUTS += ["mlx-5bit", "mlx-mxfp4", "mlx-nvfp4", "mlx-mxfp8"]
QUANTIZATIONS = ["fp8", "int8", "int4", "nvfp4", "int3"]
ANSWERS = {
    "Why is the sky blue?": "Rayleigh scattering.",
    "What is 3 + 4?": "7",
    "Count to 20.": ", ".join(map(str, range(1, 21))),
}


def check_answers(fresco, *args):
    for question, answer in ANSWERS.items():
        done = fresco("generate", *args, "-p", question, "--seed", "1", "-n", "128")
        assert answer in done.stdout, done.stderr


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_demo_model_answers_in_each_layout(fresco, layouts, device, layout):
    check_answers(fresco, "-m", layouts / layout, *device)
    assert "all accounted for" in fresco("inspect", layouts / layout).stdout


def test_a_quantised_model_sees(fresco, layouts, device):
    picture = ["--image", "tests/parity/red-blue.png", "-p", "What do you see?", "--seed", "1", *device]
    assert "red" in fresco("generate", "-m", layouts / "mlx-4bit", *picture).stdout
    assert "no vision tower" in fresco.refusal("generate", "-m", layouts / "q8_0.gguf", *picture, code=1)


def test_k_quants_run_as_their_values_do(fresco, layouts, device):
    packed, plain = (fresco.first_step(layouts / name, *device) for name in ("k-quants.gguf", "k-quants-f32.gguf"))
    assert packed["top_logit"] == pytest.approx(plain["top_logit"], abs=0.02)
    assert max(plain["top_logit"]) - min(plain["top_logit"]) > 0.1


@pytest.mark.parametrize("quantization", QUANTIZATIONS)
def test_quantising_at_load(fresco, device, quantization):
    check_answers(fresco, "--quantize", quantization, *device)
    assert fresco.first_step("models/demo", "--quantize", quantization) != fresco.first_step("models/demo")


@pytest.mark.parametrize(
    ("quantization", "layout"),
    list(
        zip(QUANTIZATIONS, ["float-quantized", "MLX 8-bit", "MLX 4-bit", "mixed-precision", "MLX 3-bit"], strict=True)
    ),
)
def test_a_saved_model_is_the_one_quantised_at_load(fresco, tmp_path, quantization, layout):
    out = tmp_path / "out"
    assert fresco("quantize", "-m", "models/demo", "--quantize", quantization, "-o", out).returncode == 0
    report = fresco("inspect", out).stdout
    assert layout in report and "with vision" in report and "all accounted for" in report
    check_answers(fresco, "-m", out)
    if quantization != "nvfp4":  # whose other matrices are FP8 in a file, but affine on the CPU
        at_load = fresco.first_step("models/demo", "--device", "cpu", "--quantize", quantization)
        assert fresco.first_step(out, "--device", "cpu") == at_load


def test_saving_is_all_or_nothing(fresco, tmp_path):
    command = ["quantize", "-m", "models/demo", "--quantize", "int4", "-o", tmp_path / "out"]
    small_disk = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))}
    assert "needs 0.01 GB" in fresco.refusal(*command, code=1, **small_disk)
    assert list(tmp_path.iterdir()) == []
    assert fresco(*command).returncode == 0
    assert "already exists" in fresco.refusal(*command, code=2)
    again = ["quantize", "-m", tmp_path / "out", "--quantize", "int3", "-o", tmp_path / "again"]
    assert "start from unquantised" in fresco.refusal(*again, code=1)


def group(**weights):
    groups = {"group_0": {"weights": weights}}
    return {
        "quantization_config": {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "config_groups": groups,
        }
    }


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"quantization_config": {"quant_method": "gptq"}}, 'quant_method is "gptq"; fresco supports plain bf16'),
        ({"quantization_config": {"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}}, "ModelOpt NVFP4, and GGUF"),
        ({"quantization": {"mode": "mxfp6", "bits": 6}}, 'mode is "mxfp6"'),
        (group(symmetric=False), "symmetric is false"),
        (group(strategy="block"), 'strategy is "block"'),
    ],
)
def test_another_scheme_is_refused_by_name(fresco, model, settings, words):
    config = model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    assert words in fresco.refusal("generate", "-m", model, "-p", "a", code=1)


@pytest.mark.parametrize(
    ("layout", "old", "new", "words"),
    [
        ("mlx-4bit", b"embed_tokens.biases", b"embed_tokens.biasez", "lacks tensor model.decoder.embed_tokens.biases"),
        ("mlx-4bit", b'"U32"', b'"I32"', "is I32; fresco supports U32"),
        ("awq", b".weight_shape", b".weight_g_idx", "is of another scheme"),
        ("awq", b'"shape":[64,4]', b'"shape":[4,64]', "has no scale for each group"),
        ("fp8-dynamic", b'"shape":[64,1]', b'"shape":[1,64]', "implies [64, 1]"),
        ("nvfp4-nvidia", b'"F8_E4M3"', b'"F8_E5M2"', "is F8_E5M2"),
        ("nvfp4-redhat", b".weight_packed", b".weight_pecked", "lacks tensor"),
        ("q8_0.gguf", b"\x0f\0\0\0\0\0\0\0diffusion-gemma", b"\x0f\0\0\0\0\0\0\0diffusion-llama", '"diffusion-llama"'),
        ("q8_0.gguf", b"head_count\4\0\0\0\4", b"head_count\4\0\0\0\0", "attention.head_count is 0"),
        ("q8_0.gguf", b"used_count\4\0\0\0\4", b"used_count\4\0\0\0\x11", "expert_used_count is 17"),
    ],
)
def test_tensors_that_contradict_the_model(fresco, layouts, tmp_path, layout, old, new, words):
    copy = Path((shutil.copy if layout.endswith(".gguf") else shutil.copytree)(layouts / layout, tmp_path / layout))
    file = copy / "model.safetensors" if copy.is_dir() else copy
    file.write_bytes(file.read_bytes().replace(old, new))
    assert words in fresco.refusal("generate", "-m", copy, "-p", "a", code=1)


def test_a_cards_flags_are_refused_on_the_cpu(fresco):
    for flags in (["--gpu-memory", "15"], ["--offload-layers", "1"], ["--cuda-kernels", "sm80"]):
        assert flags[0] in fresco.refusal("inspect", "models/demo", "--device", "cpu", *flags, code=2)
