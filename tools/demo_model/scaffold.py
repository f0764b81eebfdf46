#!/usr/bin/env python3
"""Write the tiny model's configuration and tokenizer: the real files' layout at a small size.

scaffold.py FOLDER_WITH_THE_REAL_MODELS_JSON_FILES OUT
"""

import json
import random
import re
import sys
from pathlib import Path

from lessons import lesson
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers

VOCABULARY = 1024
MARKERS = {
    0: "<pad>",
    1: "<eos>",
    2: "<bos>",
    3: "<unk>",
    4: "<mask>",
    46: "<|tool>",
    47: "<tool|>",
    48: "<|tool_call>",
    49: "<tool_call|>",
    50: "<|tool_response>",
    51: "<tool_response|>",
    52: '<|"|>',
    98: "<|think|>",
    100: "<|channel>",
    101: "<channel|>",
    105: "<|turn>",
    106: "<turn|>",
    1017: "<|image>",
    1018: "<|audio>",
    1019: "<|image|>",
    1020: "<|audio|>",
    1021: "<image|>",
    1022: "<audio|>",
    1023: "<|video|>",
}
TEXT = dict(
    vocab_size=VOCABULARY,
    hidden_size=128,
    intermediate_size=192,
    moe_intermediate_size=64,
    num_hidden_layers=4,
    layer_types=["sliding_attention"] * 3 + ["full_attention"],
    num_attention_heads=4,
    num_key_value_heads=2,
    num_global_key_value_heads=1,
    num_experts=16,
    top_k_experts=4,
    sliding_window=256,
    max_position_embeddings=8192,
)
VISION = dict(
    hidden_size=144,
    intermediate_size=272,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=2,
    position_embedding_size=1024,
    default_output_length=70,
)


def tokenizer() -> dict:
    fixed = MARKERS | {107: "\n"} | {238 + byte: f"<0x{byte:02X}>" for byte in range(256)}
    rng = random.Random(0)
    split = re.compile("|".join(map(re.escape, MARKERS.values())) + "|[^ -~]")
    texts = [part for _ in range(20000) for item in [lesson(rng)] for part in split.split(item.prompt + item.reply * 4)]
    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.Replace(" ", "▁")
    learner.pre_tokenizer = pre_tokenizers.Split(Regex("▁?[A-Za-z]+|[0-9]|▁+|[^A-Za-z0-9▁]+"), "isolated")
    alphabet = ["▁", *map(chr, range(33, 127))]
    learner.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=VOCABULARY - len(fixed), initial_alphabet=alphabet, show_progress=False)
    )
    learned = json.loads(learner.to_str())["model"]
    free = [i for i in range(VOCABULARY) if i not in fixed]
    pieces = fixed | dict(zip(free, learned["vocab"], strict=True))
    whole = [{"Sequence": {"id": "A", "type_id": 0}}]
    return {
        "version": "1.0",
        "truncation": None,
        "padding": None,
        "added_tokens": [
            dict(id=i, content=text, single_word=False, lstrip=False, rstrip=False, normalized=False, special=True)
            for i, text in MARKERS.items()
        ],
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "pre_tokenizer": {
            "type": "Split",
            "pattern": {"String": " "},
            "behavior": "MergedWithPrevious",
            "invert": False,
        },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": whole,
            "pair": [*whole, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {},
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
            ],
        },
        "model": dict(
            type="BPE",
            dropout=None,
            unk_token="<unk>",
            continuing_subword_prefix=None,
            end_of_word_suffix=None,
            fuse_unk=True,
            byte_fallback=True,
            ignore_merges=False,
            vocab={pieces[i]: i for i in range(VOCABULARY)},
            merges=learned["merges"],
        ),
    }


def main() -> None:
    real, out = map(Path, sys.argv[1:])
    out.mkdir(parents=True, exist_ok=True)
    files = {
        name: json.loads((real / f"{name}.json").read_text())
        for name in ("config", "generation_config", "processor_config", "tokenizer_config")
    }
    files["config"].update(boi_token_id=1017, image_token_id=1019, eoi_token_id=1021, vision_soft_tokens_per_image=70)
    files["config"]["text_config"].update(TEXT)
    files["config"]["vision_config"].update(VISION)
    files["processor_config"]["image_seq_length"] = 70
    files["processor_config"]["image_processor"].update(image_seq_length=70, max_soft_tokens=70)
    del files["tokenizer_config"]["response_schema"]
    for name, content in files.items():
        (out / f"{name}.json").write_text(json.dumps(content, indent=2) + "\n")
    (out / "tokenizer.json").write_text(json.dumps(tokenizer(), ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
