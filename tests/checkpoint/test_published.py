"""Sparse files with the published checkpoints' names, types and shapes."""

import json
import math
import os
import re
import struct
from pathlib import Path

import pytest

ELEMENT_BYTES = {"U8": 1, "F8_E4M3": 1, "BF16": 2, "F16": 2, "F32": 4, "U32": 4, "I32": 4, "I64": 8}
GGUF_TYPES = {
    "F32": (0, 1, 4),
    "Q5_0": (6, 32, 22),
    "Q8_0": (8, 32, 34),
    "Q4_K": (12, 256, 144),
    "Q6_K": (14, 256, 210),
    "Q3_K": (11, 256, 110),
    "Q5_K": (13, 256, 176),
    "Q5_1": (7, 32, 24),
    "IQ4_NL": (20, 32, 18),
    "IQ4_XS": (23, 256, 136),
}
# The types of most matrices, of `attn_v`, and of rows that are no multiple of 256: in a third of the layers, and else.
GGUF_MIXES = {
    "Q8_0": ("Q8_0", "Q8_0", "Q8_0", "Q8_0"),
    "Q6_K": ("Q6_K", "Q6_K", "Q8_0", "Q8_0"),
    "Q5_K_M": ("Q5_K", "Q6_K", "Q8_0", "Q5_1"),
    "Q4_K_M": ("Q4_K", "Q6_K", "Q8_0", "Q5_0"),
    "IQ4_XS": ("IQ4_XS", "Q5_K", "IQ4_NL", "IQ4_NL"),
    "Q3_K_M": ("Q3_K", "Q4_K", "Q5_0", "Q5_0"),
}


@pytest.fixture(scope="session")
def formats():
    if "FRESCO_TEST_DATA" not in os.environ:
        pytest.skip("FRESCO_TEST_DATA is not set")
    return Path(os.environ["FRESCO_TEST_DATA"]) / "formats"


def table(path):
    if not path.exists():
        pytest.skip(f"FRESCO_TEST_DATA has no formats/{path.parent.name}")
    return [line.split("\t") for line in path.read_text().splitlines()[1:]]


def check_loaded_size(report, stored):
    """The embedding is widened to bf16, and all else grows by at most 15%."""
    assert float(re.search(r"loaded +([\d.]+) GB", report)[1]) * 1e9 <= 1.15 * stored + 262144 * 2816 * 2


def check_verdict(fresco, hub, folder, report):
    """Before a download, the hub gives only the start of each file. The store cannot be made, so no download follows."""
    hub.files = {}
    for path in folder.iterdir():
        with open(path, "rb") as file:
            hub.files[path.name], hub.sizes[path.name] = file.read(16 << 20), path.stat().st_size
    notes = fresco("download", "acme/big", "--models-dir", os.devnull).stderr
    loaded, verdict = re.search(r"loaded +(\S+ GB).*here +(fits|does not fit)", report, re.DOTALL).groups()
    assert f"It {verdict} the " in notes and f"take {loaded} once loaded" in notes
    assert re.findall(r"--quantize \w+ or the snapshot", notes) == re.findall(r"--quantize \w+ or the snapshot", report)


def write_sparse(path, start, size):
    with open(path, "wb") as file:
        file.write(start)
        file.truncate(size)


@pytest.mark.parametrize(
    ("layout", "count", "name", "loaded"),
    [
        ("google", 1047, "safetensors", "51.65"),
        ("mlx-4bit", 1647, "MLX 4-bit", "17.2"),
        ("mlx-8bit", 1647, "MLX 8-bit", "28.6"),
        ("fp8-dynamic", 24232, "compressed-tensors float-quantized", "27.2"),
        ("nvfp4-nvidia", 47067, "ModelOpt NVFP4", "18.8"),
        ("nvfp4-redhat", 47337, "compressed-tensors nvfp4-pack-quantized", "18.1"),
        ("awq", 35777, "compressed-tensors pack-quantized", "18.7"),
    ],
)
def test_safetensors(fresco, formats, hub, tmp_path, layout, count, name, loaded):
    header, end = {}, 0
    for pattern, dtype, sizes in table(formats / layout / "tensors.tsv"):
        shape = [int(size) for size in sizes.split(",") if size]
        for expert in range(128 if "{E}" in pattern else 1):
            begin, end = end, end + math.prod(shape) * ELEMENT_BYTES[dtype]
            header[pattern.replace("{E}", str(expert))] = {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    write_sparse(tmp_path / "model.safetensors", struct.pack("<Q", len(text)) + text, 8 + len(text) + end)
    partial = formats / layout / "quantization_config.partial.json"
    config = json.loads((formats / ("google" if partial.exists() else layout) / "config.json").read_text())
    if partial.exists():
        config["quantization_config"] = json.loads(partial.read_text())
    (tmp_path / "config.json").write_text(json.dumps(config))

    report = fresco("inspect", tmp_path).stdout
    assert f"tensors   {count} in {end / 1e9:.2f} GB, all accounted for\n" in report
    assert f"layout    {name}\n" in report and f"loaded    {loaded}" in report and "with vision" in report
    check_loaded_size(report, end)
    check_verdict(fresco, hub, tmp_path, report)


def gguf_text(text):
    return struct.pack("<Q", len(text)) + text.encode()


def gguf_value(key, kind, count, value):
    if kind.startswith("["):
        sliding = [layer % 6 != 5 for layer in range(30)]
        if kind == "[STRING]":
            return struct.pack("<IIQ", 9, 8, count) + gguf_text("a") * count
        if key.endswith("pattern"):
            return struct.pack("<IIQ30?", 9, 7, 30, *sliding)
        items = [8 if each else 2 for each in sliding] if key.endswith("kv") else [1] * count
        return struct.pack(f"<IIQ{count}i", 9, 5, count, *items)
    if kind == "STRING":
        return struct.pack("<I", 8) + gguf_text(value)
    if kind == "BOOL":
        return struct.pack("<I?", 7, value == "True")
    return struct.pack("<II", 4, int(value)) if kind == "UINT32" else struct.pack("<If", 6, float(value))


def retype(mix, name, dtype, dims):
    usual, values, some_narrow, narrow = GGUF_MIXES[mix]
    if dtype == "F32":
        return dtype
    if dims[0] % 256:
        return some_narrow if name.startswith("blk.1") else narrow
    if name.startswith("token_embd"):
        return "Q8_0" if mix == "Q8_0" else "Q6_K"
    return values if "attn_v" in name else usual


@pytest.mark.parametrize("mix", GGUF_MIXES)
def test_gguf(fresco, formats, hub, tmp_path, mix):
    metadata = table(formats / "gguf/metadata.tsv")
    tensors = sorted(table(formats / "gguf/tensors.tsv"), key=lambda row: row[0] != "rope_freqs.weight")
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata))
    header += b"".join(gguf_text(key) + gguf_value(key, kind, int(n), value) for key, kind, n, value in metadata)
    end = 0
    for name, dtype, sizes, _google in tensors:
        dims = [int(size) for size in sizes.split(",")]
        number, values, size = GGUF_TYPES[retype(mix, name, dtype, dims)]
        header += gguf_text(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, number, end)
        end += math.ceil(math.prod(dims) // values * size / 32) * 32
    header += bytes(-len(header) % 32)
    write_sparse(tmp_path / "model.gguf", header + struct.pack("<256f", *[1] * 64, *[1e30] * 192), len(header) + end)

    report = fresco("inspect", tmp_path / "model.gguf").stdout
    assert f"tensors   692 in {end / 1e9:.2f} GB, all accounted for\n" in report
    assert "30 layers of width 2816, 8 of 128 experts, 262144 tokens, text only" in report
    check_loaded_size(report, end)
    check_verdict(fresco, hub, tmp_path, report)
