#!/usr/bin/env python3
"""Train the tiny model on lessons.py and write model.safetensors under the real tensor names.

The parameters are those of the transformers model. One pass runs a whole conversation causally (next-token loss)
beside one noisy canvas that sees only the text before it (denoising loss).
"""

import argparse
import math
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from lessons import COLOURS, lesson
from safetensors.torch import save_file
from tokenizers import Tokenizer
from transformers import DiffusionGemmaConfig, DiffusionGemmaForBlockDiffusion

ENCODER_SCALARS, DECODER_SCALARS = (0.875, 0.625, 1.125, 0.75), (0.625, 0.875, 0.75, 1.25)
GRIDS = [(8, 8), (8, 8), (7, 9), (9, 7), (7, 10), (10, 7), (6, 11), (11, 6), (5, 11), (5, 14), (4, 16)]
EOS, BOI, IMAGE, EOI = 1, 1017, 1019, 1021


class Batches(torch.utils.data.IterableDataset):
    def __init__(self, folder: Path, tokens: int, seed: int) -> None:
        self.folder, self.tokens, self.seed = folder, tokens, seed

    def __iter__(self) -> Iterator[dict]:
        worker = torch.utils.data.get_worker_info()
        rng = random.Random(self.seed * 100 + (worker.id if worker else 0))
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        while True:
            grid, rows = rng.choice(GRIDS), []
            image = [BOI, *[IMAGE] * (grid[0] * grid[1]), EOI]
            for item in (lesson(rng) for _ in range(1500)):
                prompt = [
                    t for token in tokenizer.encode(item.prompt).ids for t in (image if token == IMAGE else [token])
                ]
                rows.append((prompt, tokenizer.encode(item.reply).ids, item.images))
            rows.sort(key=lambda row: (len(row[0]) + len(row[1])) * rng.uniform(0.5, 1.5))
            batches = []
            while len(rows) > 1:
                width, size, longest = rng.choice([64, 256]), 0, 0
                while size < len(rows) and (size < 2 or size * (longest + width) < self.tokens):
                    longest, size = max(longest, len(rows[size][0]) + len(rows[size][1])), size + 1
                batches.append(collate(rows[:size], width, grid, rng))
                rows = rows[size:]
            rng.shuffle(batches)
            yield from batches


def collate(rows: list, width: int, grid: tuple[int, int], rng: random.Random) -> dict:
    length = -(-max(len(p) + len(r) for p, r, _ in rows) // 16) * 16
    text, canvas, spans = [], [], []
    for prompt, reply, _ in rows:
        size = width if rng.random() < 0.7 else rng.randint(width // 4, width)
        start = rng.randrange(0, len(reply), size) if rng.random() < 0.85 else rng.randrange(len(reply))
        text.append((prompt + reply + [0] * length)[:length])
        canvas.append((reply[start:] + [EOS] + [0] * width)[:width])
        spans.append((len(prompt), len(prompt) + len(reply), len(prompt) + start, size))
    colours = [[COLOURS[side] for side in image] for _, _, images in rows for image in images]
    return dict(
        text=torch.tensor(text),
        canvas=torch.tensor(canvas),
        spans=torch.tensor(spans),
        colours=torch.tensor(colours),
        grid=grid,
    )


def paint(colours: torch.Tensor, grid: tuple[int, int]) -> tuple[torch.Tensor, torch.Tensor]:
    """Patches and positions of images whose left and right halves each have one colour."""
    device, count = colours.device, len(colours)
    y, x = torch.meshgrid(
        torch.arange(grid[0] * 3, device=device), torch.arange(grid[1] * 3, device=device), indexing="ij"
    )
    right = (x.flatten()[:, None] * 16 + torch.arange(256, device=device) % 16 >= grid[1] * 24)[None, :, :, None]
    shades = (colours + 18 * torch.randn(colours.shape, device=device)) / 255
    pixels = torch.where(right, shades[:, 1, None, None], shades[:, 0, None, None]).flatten(2)
    pixels = pixels + 0.04 * torch.rand(count, 1, 1, device=device) * torch.randn_like(pixels)
    return pixels.clamp(0, 1), torch.stack([x.flatten(), y.flatten()], -1).expand(count, -1, -1)


def norm(x: torch.Tensor, weight: torch.Tensor | None = None) -> torch.Tensor:
    x = x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)
    return x if weight is None else x * weight


def rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    low, high = x.chunk(2, -1)
    return (x * cos[:, :, None] + torch.cat([-high, low], -1) * sin[:, :, None]).transpose(1, 2)


def layer(
    w: dict, x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor, mask: torch.Tensor, scalar: torch.Tensor
) -> torch.Tensor:
    size = w["self_attn.q_norm.weight"].shape[0]
    h = norm(x, w["input_layernorm.weight"])
    q, k = (F.linear(h, w[f"self_attn.{name}_proj.weight"]).unflatten(-1, (-1, size)) for name in "qk")
    v = F.linear(h, w["self_attn.v_proj.weight"]).unflatten(-1, (-1, size)) if "self_attn.v_proj.weight" in w else k
    q, k = (
        rotate(norm(q, w["self_attn.q_norm.weight"]), cos, sin),
        rotate(norm(k, w["self_attn.k_norm.weight"]), cos, sin),
    )
    group = 4 // k.shape[1]
    scores = (q @ k.repeat_interleave(group, 1).mT).float().masked_fill(~mask[:, None], -1e30)
    mixed = (scores.softmax(-1) @ norm(v).transpose(1, 2).repeat_interleave(group, 1)).transpose(1, 2).flatten(2)
    x = x + norm(F.linear(mixed, w["self_attn.o_proj.weight"]), w["post_attention_layernorm.weight"])
    h = norm(x, w["pre_feedforward_layernorm.weight"])
    dense = F.linear(
        F.gelu(F.linear(h, w["mlp.gate_proj.weight"]), approximate="tanh") * F.linear(h, w["mlp.up_proj.weight"]),
        w["mlp.down_proj.weight"],
    )
    p = F.linear(norm(x, w["router.scale"]) / math.sqrt(128), w["router.proj.weight"]).float().softmax(-1)
    p = p * ((p[..., None] < p[..., None, :]).sum(-1) < 4)
    p = p / p.sum(-1, keepdim=True) * w["router.per_expert_scale"]
    both = F.linear(norm(x, w["pre_feedforward_layernorm_2.weight"]), w["experts.gate_up_proj"].flatten(0, 1))
    gate, up = both.unflatten(-1, (16, -1)).chunk(2, -1)
    sparse = (F.gelu(gate, approximate="tanh") * up * p[..., None]).flatten(2) @ w["experts.down_proj"].mT.flatten(0, 1)
    both = norm(dense, w["post_feedforward_layernorm_1.weight"]) + norm(
        sparse, w["post_feedforward_layernorm_2.weight"]
    )
    return (x + norm(both, w["post_feedforward_layernorm.weight"])) * scalar


def losses(model: torch.nn.Module, run_layer: Callable, batch: dict) -> tuple[torch.Tensor, torch.Tensor]:
    decoder, text, clean = model.model.decoder, batch["text"], batch["canvas"]
    prompt_end, reply_end, start, size = batch["spans"].T[:, :, None]
    (rows, length), width, device = text.shape, clean.shape[1], text.device
    index = torch.arange(length + width, device=device)[None]
    in_canvas = index >= length
    position = torch.where(in_canvas, index - length + start, index)
    image = F.pad(torch.where(text == IMAGE, (text == BOI).cumsum(1), 0), (0, width))
    same_image = (image[:, :, None] == image[:, None]) & (image[:, None] > 0)
    masks = {}
    for kind, window in (("sliding_attention", 256), ("full_attention", 1 << 20)):
        causal = (index[:, None] <= index[:, :, None]) & (index[:, None] > index[:, :, None] - window) | same_image
        seen = torch.where(in_canvas, index - length < size, (index < start) & (index > start - window))
        masks[kind] = torch.where(in_canvas[:, :, None], seen[:, None], causal)
    table = decoder.embed_tokens.weight
    embedded = decoder.embed_tokens(text)
    if len(batch["colours"]):
        soft = model.model.encoder.get_image_features(
            *paint(batch["colours"], batch["grid"]), return_dict=True
        ).pooler_output
        embedded = embedded.masked_scatter((text == IMAGE)[..., None], soft.float())
    turns = {kind: decoder.rotary_emb(embedded, position, kind) for kind in masks}

    def logits(canvas: torch.Tensor, signal: torch.Tensor) -> torch.Tensor:
        x = torch.cat([embedded, decoder.self_conditioning(decoder.embed_tokens(canvas), signal)], 1)
        for i, kind in enumerate(model.config.text_config.layer_types):
            scalar = torch.where(in_canvas, DECODER_SCALARS[i], ENCODER_SCALARS[i])[..., None]
            x = run_layer(dict(decoder.layers[i].named_parameters()), x, *turns[kind], masks[kind], scalar)
        return 30 * torch.tanh(F.linear(decoder.norm(x), table).float() / 30)

    def corrupt(share: torch.Tensor) -> torch.Tensor:
        return torch.where(order < share, torch.randint_like(clean, len(table)), clean)

    # Text is noisier than the padding after it, as it is in generation, where the padding settles first.
    order = torch.rand(clean.shape, device=device) ** torch.where(
        (clean == 0) & (torch.rand(rows, 1, device=device) < 0.5), 0.3, 1.0
    )
    share = (torch.rand(rows, 1, device=device) * 1.35).clamp(max=1)
    signal = torch.zeros(rows, width, table.shape[1], device=device)
    if random.random() < 0.6:
        with torch.no_grad():
            before = logits(corrupt(share + 0.5 * torch.rand_like(share)), signal)[:, length:] / (
                0.4 + 0.4 * torch.rand(rows, 1, 1, device=device)
            )
            signal = (
                (before.softmax(-1) @ table).float() * math.sqrt(128) * (torch.rand(rows, 1, 1, device=device) < 0.85)
            )
    out = logits(corrupt(share), signal)
    weight = (
        (index[:, :width] < size)
        * torch.where(clean == 0, 0.15, 1.0)
        / (reply_end - start).clamp(min=16, max=256).sqrt()
    )
    denoise = (
        F.cross_entropy(out[:, length:].flatten(0, 1), clean.flatten(), reduction="none") * weight.flatten()
    ).sum() / weight.sum()
    weight = ((index >= prompt_end) & (index < reply_end))[:, 1:length] / (reply_end - prompt_end).sqrt()
    ahead = (
        F.cross_entropy(out[:, : length - 1].flatten(0, 1), text[:, 1:].flatten(), reduction="none") * weight.flatten()
    ).sum() / weight.sum()
    return denoise, ahead


def build(folder: Path) -> torch.nn.Module:
    torch.manual_seed(0)
    model = DiffusionGemmaForBlockDiffusion(DiffusionGemmaConfig.from_pretrained(folder)).float()
    for name, weight in model.named_parameters():
        if "position_embedding_table" in name:
            weight.data.normal_(0, 0.1)
        elif weight.ndim == 1:
            weight.data.normal_(1, 0.1).mul_(0.3 if "q_norm" in name or "k_norm" in name else 1)
        else:
            weight.data.normal_(0, 1.0 if "router.proj" in name else 0.06)
    model.model.encoder.vision_tower.std_bias.normal_(0, 3)
    model.model.encoder.vision_tower.std_scale.uniform_(0.05, 0.15)
    for i in range(4):
        model.model.encoder.language_model.layers[i].layer_scalar.fill_(ENCODER_SCALARS[i])
        model.model.decoder.layers[i].layer_scalar.fill_(DECODER_SCALARS[i])
    return model


def save(model: torch.nn.Module, path: Path) -> None:
    stored = {
        name: tensor.to("cpu", torch.bfloat16).contiguous()
        for name, tensor in model.state_dict().items()
        if name.endswith("layer_scalar") or not name.startswith(("lm_head", "model.encoder.language_model"))
    }
    save_file(stored, path, metadata={"format": "pt"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="written by scaffold.py")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seconds", type=float, default=420)
    args = parser.parse_args()
    gpu = torch.cuda.is_available()
    device = "cuda" if gpu else "cpu"
    model = build(args.folder).to(device)
    matrices = {
        w
        for name, w in model.named_parameters()
        if w.ndim == 2 and ".layers." in name and "router" not in name and "vision" not in name
    }
    optimizers = [
        torch.optim.Muon(list(matrices), weight_decay=0.05, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(
            [w for w in model.parameters() if w not in matrices], betas=(0.9, 0.98), weight_decay=0, fused=gpu
        ),
    ]
    run_layer = torch.compile(layer, dynamic=True) if gpu else layer
    batches = torch.utils.data.DataLoader(
        Batches(args.folder, 32000 if gpu else 600, 1), batch_size=None, num_workers=12 * gpu, pin_memory=gpu
    )
    began, totals = time.time(), torch.zeros(2, device=device)
    for step, batch in enumerate(batches, 1):
        if step == 30:
            began = time.time()  # compilation is over
        done = (time.time() - began) / args.seconds * (step >= 30)
        if done >= 1:
            break
        with torch.autocast(device, torch.bfloat16, enabled=gpu):
            denoise, ahead = losses(
                model,
                run_layer,
                {k: v.to(device, non_blocking=True) if torch.is_tensor(v) else v for k, v in batch.items()},
            )
        (denoise + 0.3 * ahead).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 3e-3 * min(step / 100, 1, 1.6 * (1 - done))
            optimizer.step()
            optimizer.zero_grad()
        totals += torch.stack([denoise, ahead]).detach()
        if step % (every := 250 if gpu else 10) == 0:
            print(
                f"step {step}  {done:4.0%}  denoise {totals[0] / every:.4f}  next token {totals[1] / every:.4f}",
                flush=True,
            )
            totals.zero_()
            save(model, args.out)
    save(model, args.out)


if __name__ == "__main__":
    main()
