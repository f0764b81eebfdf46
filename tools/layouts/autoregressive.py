"""Writes what the tests of autoregressive mode need, beside the layouts that make.py wrote.

    python tools/layouts/autoregressive.py build/layouts

`gemma4` is a small random Gemma 4 as transformers saves it, and `gemma4-LAYOUT` the demo model's layout under Gemma 4's
names. `greedy.json` has what transformers writes left to right, with that model and with the demo model.
"""

import json
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import (
    DiffusionGemmaForBlockDiffusion,
    Gemma4Config,
    Gemma4ForConditionalGeneration,
    Gemma4ImageProcessorPil,
)

DEMO = Path("models/demo")
PROBE = Path("tests/parity/probe-model")
STOP_IDS = {1, 106, 50}
QUESTIONS = ["Why is the sky blue?", "What is 7 + 8?", "Count to 20.", "Say hello in five languages."]
PICTURE = "tests/parity/red-blue.png"


def as_gemma4(config: dict[str, Any]) -> dict[str, Any]:
    parts = {"enable_moe_block": True, "attention_k_eq_v": True, "hidden_size_per_layer_input": 0}
    text = config["text_config"] | parts | {"model_type": "gemma4_text"}
    return {key: value for key, value in config.items() if key != "canvas_length"} | {
        "model_type": "gemma4",
        "architectures": ["Gemma4ForConditionalGeneration"],
        "text_config": text,
    }


def renamed(tensors: dict[str, torch.Tensor], text_root: str, other_root: str) -> dict[str, torch.Tensor]:
    """Without self-conditioning, and with the layers' scales of the encoder pass."""
    kept = {name: value for name, value in tensors.items() if "self_conditioning" not in name}
    for name in [name for name in kept if name.startswith("model.encoder.language_model.")]:
        kept[name.replace("encoder.language_model", "decoder")] = kept.pop(name)
    return {
        name.replace("model.decoder.", text_root).replace("model.encoder.", other_root): value
        for name, value in kept.items()
    }


def write_renamed(source: Path, folder: Path) -> None:
    shutil.copytree(source, folder, dirs_exist_ok=True)
    (folder / "config.json").write_text(json.dumps(as_gemma4(json.loads((source / "config.json").read_text()))))
    by_mlx = source.name.startswith("mlx")
    roots = ("language_model.model.", "") if by_mlx else ("model.language_model.", "model.")
    tensors = renamed(load_file(source / "model.safetensors"), *roots)
    for name in [name for name in tensors if by_mlx and ".experts." in name]:  # as mlx-vlm converts them
        value, name = tensors.pop(name), name.replace(".experts.", ".experts.switch_glu.")
        halves = {"gate_proj": 0, "up_proj": 1} if "gate_up" in name else {}
        tensors |= {name.replace("gate_up_proj", k): value.chunk(2, 1)[i].clone() for k, i in halves.items()} or {
            name: value
        }
    save_file(tensors, folder / "model.safetensors")


def write_random(folder: Path) -> torch.nn.Module:
    """It has the probe model's weights, each of which moves the logits, and its window of 16."""
    model = Gemma4ForConditionalGeneration(Gemma4Config(**as_gemma4(json.loads((PROBE / "config.json").read_text()))))
    stored = {name: value for shard in PROBE.glob("*.safetensors") for name, value in load_file(shard).items()}
    outcome = model.load_state_dict(renamed(stored, "model.language_model.", "model."), strict=False)
    assert (outcome.missing_keys, outcome.unexpected_keys) == (["lm_head.weight"], []), outcome
    model.to(torch.bfloat16).save_pretrained(folder)
    shutil.copy(PROBE / "tokenizer.json", folder)
    return Gemma4ForConditionalGeneration.from_pretrained(folder, dtype=torch.float32, experts_implementation="eager")


def encode(prompt: str, config: Any) -> tuple[list[int], dict[str, torch.Tensor]]:
    ids = Tokenizer.from_file(str(DEMO / "tokenizer.json")).encode(prompt).ids
    if config.image_token_id not in ids:
        return ids, {}
    pixels = dict(Gemma4ImageProcessorPil(max_soft_tokens=70)([Image.open(PICTURE)], return_tensors="pt"))
    soft = [config.image_token_id] * int(pixels.pop("num_soft_tokens_per_image")[0])
    at = ids.index(config.image_token_id)
    return [*ids[:at], config.boi_token_id, *soft, config.eoi_token_id, *ids[at + 1 :]], pixels


def gemma4_logits(model: Any, ids: torch.Tensor, pixels: dict[str, torch.Tensor]) -> torch.Tensor:
    kinds = (ids == model.config.image_token_id).long() if pixels else None
    return model(input_ids=ids, mm_token_type_ids=kinds, **pixels).logits[0, -1]


def encoder_logits(model: Any, ids: torch.Tensor, _pixels: dict[str, torch.Tensor]) -> torch.Tensor:
    cap = model.config.text_config.final_logit_softcapping
    return cap * torch.tanh(model.lm_head(model.model.encoder(input_ids=ids).last_hidden_state[0, -1]) / cap)


@torch.no_grad()
def greedy(model: Any, next_logits: Callable[..., torch.Tensor], prompt: str, most: int) -> dict[str, Any]:
    ids, pixels = encode(prompt, model.config)
    case: dict[str, Any] = {"prompt": prompt, "images": [PICTURE] if pixels else [], "ids": [], "top_logits": []}
    while len(case["ids"]) < most and not STOP_IDS & set(case["ids"]):
        logits = next_logits(model, torch.tensor([ids + case["ids"]]), pixels)
        case["ids"].append(int(logits.argmax()))
        case["top_logits"].append(float(logits.max()))
    return case


def main() -> None:
    out = Path(sys.argv[1])
    for layout in ("mlx-4bit", "fp8-dynamic", "awq", "nvfp4-redhat", "nvfp4-nvidia"):
        write_renamed(out / layout, out / f"gemma4-{layout}")
    gemma4 = write_random(out / "gemma4").eval()
    demo = DiffusionGemmaForBlockDiffusion.from_pretrained(DEMO, dtype=torch.float32, experts_implementation="eager")
    texts = ["1 2", "8642097531" * 9, "Look: <|image|>", "2718281828" * 3 + "<|image|> What is it?"]
    chats = [f"<bos><|turn>user\n{question}<turn|>\n<|turn>model\n" for question in QUESTIONS]
    cases = {
        "gemma4": [greedy(gemma4, gemma4_logits, "<bos>" + text, 24) for text in texts],
        "demo": [greedy(demo.eval(), encoder_logits, chat, 100) for chat in chats],
    }
    (out / "greedy.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main()
