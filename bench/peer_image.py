#!/usr/bin/env python3
"""Time what transformers and Pillow do with an image.

peer_image.py tower CONFIG_FOLDER   768 x 768 pixels to soft tokens, on a GPU, with random bf16 weights
peer_image.py photo FILE            write a 12-megapixel JPEG there, then decode and resize it
"""

import sys

import torch
from peer_step import median_ms
from PIL import Image
from transformers import DiffusionGemmaConfig, DiffusionGemmaForBlockDiffusion, Gemma4ImageProcessor


@torch.no_grad()
def time_tower(folder: str) -> None:
    with torch.device("meta"):
        model = DiffusionGemmaForBlockDiffusion._from_config(
            DiffusionGemmaConfig.from_pretrained(folder), dtype=torch.bfloat16
        )
    encoder = model.model.encoder
    for part in (encoder.vision_tower, encoder.embed_vision):
        part.to_empty(device="cuda")
        for tensor in (*part.parameters(), *part.buffers()):
            tensor.normal_(*((1, 0.1) if tensor.ndim == 1 else (0, 0.03)))
    inputs = Gemma4ImageProcessor(max_soft_tokens=280)([Image.effect_noise((768, 768), 60)], return_tensors="pt")

    def encode() -> object:
        return encoder.get_image_features(inputs["pixel_values"].cuda(), inputs["image_position_ids"].cuda())

    print(f"768 x 768 pixels in {median_ms(encode, 'cuda', 30):.1f} ms")


def time_photo(path: str) -> None:
    bands = [Image.effect_noise((400, 300), 60).resize((4000, 3000)) for _ in range(3)]
    grain = Image.effect_noise((4000, 3000), 40).convert("RGB")
    Image.blend(Image.merge("RGB", bands), grain, 0.15).save(path, quality=90)
    took = median_ms(lambda: Image.open(path).resize((912, 672), Image.Resampling.BICUBIC), "cpu", 15)
    print(f"to 912 x 672 in {took:.1f} ms")


if __name__ == "__main__":
    {"tower": time_tower, "photo": time_photo}[sys.argv[1]](sys.argv[2])
