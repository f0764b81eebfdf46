"""Rewrites the demo model into models whose output a test can dictate. It needs only the standard library."""

import json
import random
import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

DEMO = Path(__file__).resolve().parents[1] / "models/demo"
EMBEDDING = "model.decoder.embed_tokens.weight"
FINAL_NORM = "model.decoder.norm.weight"
# With these at zero, no layer adds anything to the residual stream.
LAYER_OUTPUTS = (
    "post_attention_layernorm.weight",
    "post_feedforward_layernorm.weight",
    "self_conditioning.down_proj.weight",
)


def bf16(value: float) -> bytes:
    return struct.pack("<f", value)[2:]


def rewrite_weights(folder: Path, rewrite: Callable[[str, bytes], bytes]) -> None:
    """`rewrite` gets each of the decoder's tensors, and gives its new bytes."""
    data = bytearray((folder / "model.safetensors").read_bytes())
    start = 8 + struct.unpack_from("<Q", data)[0]
    for name, tensor in json.loads(data[8:start]).items():
        if name.startswith("model.decoder."):
            begin, end = (start + offset for offset in tensor["data_offsets"])
            data[begin:end] = rewrite(name, bytes(data[begin:end]))
    (folder / "model.safetensors").write_bytes(data)


def write_echo_model(folder: Path, context: int = 8192, **config: Any) -> Path:
    """Each row of the canvas predicts the token that it holds, so a request's starting canvas is its reply.

    The layers are silent and the embeddings nearly orthogonal, so the tied head gives back its input. `config` replaces
    members of config.json.
    """

    def rewrite(name: str, old: bytes) -> bytes:
        count = len(old) // 2
        if name.endswith(LAYER_OUTPUTS):
            return bytes(len(old))
        if name.endswith("layer_scalar"):
            return bf16(1)
        if name == EMBEDDING:
            return b"".join(random.Random(1).choices([bf16(1), bf16(-1)], k=count))
        return bf16(0.5) * count if name == FINAL_NORM else old

    shutil.copytree(DEMO, folder, dirs_exist_ok=True)
    rewrite_weights(folder, rewrite)
    members = json.loads((folder / "config.json").read_text()) | config
    members["text_config"]["max_position_embeddings"] = context
    (folder / "config.json").write_text(json.dumps(members))
    return folder


def write_stuck_model(folder: Path, *pieces: str) -> Path:
    """A model that only ever writes one token. Given two, it alternates between them in autoregressive mode.

    Its head sees only the first channel, in which those tokens stand out, with opposite signs.
    """
    write_echo_model(folder)
    vocabulary = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    width = json.loads((folder / "config.json").read_text())["text_config"]["hidden_size"]
    marks = {vocabulary[piece]: mark for piece, mark in zip(pieces, (8, -8), strict=False)}

    def rewrite(name: str, old: bytes) -> bytes:
        if name == FINAL_NORM:
            return bf16(4 if len(pieces) == 1 else -4) + bytes(len(old) - 2)
        if name != EMBEDDING:
            return old
        rows = [old[start : start + 2 * width] for start in range(0, len(old), 2 * width)]
        return b"".join(bf16(marks.get(token, 1)) + row[2:] for token, row in enumerate(rows))

    rewrite_weights(folder, rewrite)
    return folder
