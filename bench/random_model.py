"""Writes a text-only FP8 checkpoint of random weights in the real model's shape, to time a server on. It has 27 GB.

    python bench/random_model.py FOLDER

Its tokenizer is the demo model's, filled up with made-up words. Its layers add little to the residual stream, so rows
with different tokens choose different experts. Its logits are flat, so no block settles before its last step.
"""

import argparse
import json
import math
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import torch

DEMO = Path(__file__).resolve().parents[1] / "models/demo"
REAL_SHAPE = {
    "vocab_size": 262144,
    "hidden_size": 2816,
    "intermediate_size": 2112,
    "num_experts": 128,
    "moe_intermediate_size": 704,
    "top_k_experts": 8,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "num_global_key_value_heads": 2,
    "sliding_window": 1024,
    "max_position_embeddings": 262144,
}
FP8_WEIGHTS = {"type": "float", "num_bits": 8, "strategy": "channel", "symmetric": True}
DTYPES = {torch.bfloat16: "BF16", torch.float8_e4m3fn: "F8_E4M3"}
BRANCH_WEIGHT = 0.05

Tensors = dict[str, torch.Tensor]


def constant(value: float, *shape: int) -> torch.Tensor:
    return torch.full(shape, value, dtype=torch.bfloat16)


def matrix(rows: int, columns: int) -> torch.Tensor:
    return (torch.randn(rows, columns) / math.sqrt(columns)).bfloat16()


@cache
def fp8_codes(rows: int, columns: int) -> torch.Tensor:
    """Matrices of one shape have the same values. On the card each still has its own memory."""
    return (64 * torch.randn(rows, columns)).to(torch.float8_e4m3fn)


def fp8_linear(name: str, rows: int, columns: int) -> Tensors:
    scales = constant(1 / (64 * math.sqrt(columns)), rows, 1)
    return {f"{name}.weight": fp8_codes(rows, columns), f"{name}.weight_scale": scales}


def mlp_shapes(hidden: int, width: int) -> dict[str, tuple[int, int]]:
    return {"gate_proj": (width, hidden), "up_proj": (width, hidden), "down_proj": (hidden, width)}


def layer(text: dict[str, Any], index: int) -> Tensors:
    is_global = text["layer_types"][index] == "full_attention"
    hidden, experts = text["hidden_size"], text["num_experts"]
    head = text["global_head_dim" if is_global else "head_dim"]
    queries = text["num_attention_heads"] * head
    keys = text["num_global_key_value_heads" if is_global else "num_key_value_heads"] * head

    shapes = {"self_attn.q_proj": (queries, hidden), "self_attn.k_proj": (keys, hidden)}
    shapes |= {} if is_global else {"self_attn.v_proj": (keys, hidden)}
    shapes["self_attn.o_proj"] = (hidden, queries)
    shapes |= {f"mlp.{name}": shape for name, shape in mlp_shapes(hidden, text["intermediate_size"]).items()}
    for name, shape in mlp_shapes(hidden, text["moe_intermediate_size"]).items():
        shapes |= {f"experts.{expert}.{name}": shape for expert in range(experts)}

    tensors = {
        "layer_scalar": constant(1, 1),
        "router.proj.weight": matrix(experts, hidden),
        "router.scale": constant(1, hidden),
        "router.per_expert_scale": constant(1, experts),
        "self_attn.q_norm.weight": constant(head**-0.25, head),
        "self_attn.k_norm.weight": constant(head**-0.25, head),
        "post_attention_layernorm.weight": constant(BRANCH_WEIGHT, hidden),
        "post_feedforward_layernorm.weight": constant(BRANCH_WEIGHT, hidden),
    }
    for name in ["input_layernorm", "pre_feedforward_layernorm", "pre_feedforward_layernorm_2"]:
        tensors[f"{name}.weight"] = constant(1, hidden)
    for name in ["post_feedforward_layernorm_1", "post_feedforward_layernorm_2"]:
        tensors[f"{name}.weight"] = constant(1, hidden)
    for name, shape in shapes.items():
        tensors |= fp8_linear(name, *shape)
    tensors = {f"model.decoder.layers.{index}.{name}": tensor for name, tensor in tensors.items()}
    return tensors | {f"model.encoder.language_model.layers.{index}.layer_scalar": constant(1, 1)}


def outside_layers(text: dict[str, Any]) -> Tensors:
    hidden = text["hidden_size"]
    tensors = {
        "embed_tokens.weight": torch.empty(text["vocab_size"], hidden, dtype=torch.bfloat16).uniform_(-1, 1)
        * math.sqrt(3 / hidden),
        # With random signs, the tied head does not give a row's own token back.
        "norm.weight": torch.randn(hidden).sign().bfloat16(),
        "self_conditioning.pre_norm.weight": constant(BRANCH_WEIGHT, hidden),
    }
    for name, shape in mlp_shapes(hidden, text["intermediate_size"]).items():
        tensors[f"self_conditioning.{name}.weight"] = matrix(*shape)
    return {f"model.decoder.{name}": tensor for name, tensor in tensors.items()}


def save(path: Path, tensors: Tensors) -> dict[str, str]:
    """Returns the file's part of the index. The safetensors library would refuse tensors that share memory."""
    header, end = {}, 0
    for name, tensor in tensors.items():
        header[name] = {
            "dtype": DTYPES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": [end, end + tensor.nbytes],
        }
        end += tensor.nbytes
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in tensors.values():
            file.write(tensor.view(torch.uint8).numpy().data)
    return dict.fromkeys(tensors, path.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--small", action="store_true", help="keep the demo model's widths")
    options = parser.parse_args()
    folder, layers = options.folder, options.layers
    folder.mkdir()

    config = json.loads((DEMO / "config.json").read_text())
    del config["vision_config"]
    kinds = ["full_attention" if i % 6 == 0 or i == layers else "sliding_attention" for i in range(1, layers + 1)]
    text = config["text_config"]
    text |= ({} if options.small else REAL_SHAPE) | {"num_hidden_layers": layers, "layer_types": kinds}
    config["quantization_config"] = {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": {"group_0": {"weights": FP8_WEIGHTS}},
    }
    tokenizer = json.loads((DEMO / "tokenizer.json").read_text())
    words = tokenizer["model"]["vocab"]
    words |= {f"\u2581word{token}": token for token in range(max(words.values()) + 1, text["vocab_size"])}

    def write_part(part: int) -> dict[str, str]:
        tensors = layer(text, part - 1) if part > 0 else outside_layers(text)
        return save(folder / f"model-{part}.safetensors", tensors)

    with ThreadPoolExecutor(8) as pool:
        index = {name: file for part in pool.map(write_part, range(layers + 1)) for name, file in part.items()}
    for name, content in {
        "config": config,
        "tokenizer": tokenizer,
        "model.safetensors.index": {"weight_map": index},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(content))


if __name__ == "__main__":
    main()
