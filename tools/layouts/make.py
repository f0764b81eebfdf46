"""Writes the demo model in each published layout, with that format's own library.

    python tools/layouts/make.py models/demo build/layouts

Beside each checkpoint NAME goes NAME.values: what the library decodes its matrices to, under Google's names.
The demo model is too narrow for GGUF's K-quants, so k-quants.gguf is a wider model of seeded random blocks, and
k-quants-f32.gguf the same values unquantised.
"""

import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import gguf
import mlx.core as mx
import numpy as np
import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
from compressed_tensors.quantization.lifecycle.forward import dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.quantization.qtensor import NVFP4QTensor
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]
GgufType: TypeAlias = gguf.GGMLQuantizationType

EXPERTS = r"\.experts\."
ATTENTION = r"decoder.*self_attn\.._proj"
MLP = r"decoder.*\.mlp\."
TABLES = r"embed_tokens|router\.proj"
CONDITIONING = r"self_conditioning\.\w+_proj"

GGUF_NAMES = {
    "embed_tokens.weight": "token_embd.weight",
    "norm.weight": "output_norm.weight",
    "self_conditioning.pre_norm.weight": "self_cond_pre_norm.weight",
    **{f"self_conditioning.{part}_proj.weight": f"self_cond_{part}.weight" for part in ("gate", "up", "down")},
    **{f"mlp.{part}_proj.weight": f"ffn_{part}.weight" for part in ("gate", "up", "down")},
    **{f"self_attn.{part}_proj.weight": f"attn_{part}.weight" for part in "qkv"},
    **{f"self_attn.{part}_norm.weight": f"attn_{part}_norm.weight" for part in "qk"},
    **{f"post_feedforward_layernorm{end}.weight": f"post_ffw_norm{end}.weight" for end in ("", "_1", "_2")},
    "self_attn.o_proj.weight": "attn_output.weight",
    "input_layernorm.weight": "attn_norm.weight",
    "post_attention_layernorm.weight": "post_attention_norm.weight",
    "pre_feedforward_layernorm.weight": "ffn_norm.weight",
    "pre_feedforward_layernorm_2.weight": "pre_ffw_norm_2.weight",
    "router.scale": "ffn_gate_inp.scale",
    "router.proj.weight": "ffn_gate_inp.weight",
    "router.per_expert_scale": "ffn_down_exps.scale",
    "experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "experts.down_proj": "ffn_down_exps.weight",
    "layer_scalar": "layer_output_scale.weight",
}


def pick(tensors: Tensors, *patterns: str) -> Tensors:
    return {name: value for name, value in tensors.items() if re.search("|".join(patterns), name)}


def linear_modules(name: str, weight: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    """Quantisers give each expert modules of its own. They come in the order of the fused tensor's rows."""
    if weight.ndim == 2:
        yield name.removesuffix(".weight"), weight
        return
    root, kind = name.rsplit(".", 1)
    parts = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
    for index, expert in enumerate(weight):
        for part, rows in zip(parts, expert.chunk(len(parts)), strict=True):
            yield f"{root}.{index}.{part}", rows.clone()


def fuse(originals: Tensors, decode: Callable[[str], torch.Tensor]) -> Tensors:
    return {
        name: torch.cat([decode(module) for module, _ in linear_modules(name, weight)]).reshape(weight.shape)
        for name, weight in originals.items()
    }


class Maker:
    def __init__(self, model: Path, out: Path) -> None:
        self.model, self.out = model, out
        self.tensors: Tensors = load_file(model / "model.safetensors")
        self.config = json.loads((model / "config.json").read_text())

    def start(self, layout: str, values: Tensors, **settings: Any) -> Path:
        folder = self.out / layout
        shutil.copytree(self.model, folder, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config | settings))
        self.save_values(layout, values)
        return folder

    def save_values(self, layout: str, values: Tensors) -> None:
        save_file({name: value.float().contiguous() for name, value in values.items()}, self.out / f"{layout}.values")

    def others(self, quantised: Tensors) -> Tensors:
        return {name: value for name, value in self.tensors.items() if name not in quantised}

    def mlx(self, layout: str, bits: int, dense_bits: int, group: int = 64, mode: str = "affine") -> None:
        arrays: Any = mx.load(str(self.model / "model.safetensors"))
        settings: dict[str, Any] = {"group_size": group, "bits": bits, "mode": mode}
        values = {}
        for name in pick(self.tensors, EXPERTS, CONDITIONING, ATTENTION, MLP, TABLES):
            module = name.removesuffix(".weight")
            own: dict[str, Any] = {
                "group_size": group,
                "bits": bits if re.search(f"{EXPERTS}|{CONDITIONING}", name) else dense_bits,
            }
            if own["bits"] != bits:
                settings[module] = own
            codes, *numbers = mx.quantize(arrays.pop(name), mode=mode, **own)
            arrays |= dict(
                zip((f"{module}.{part}" for part in ("weight", "scales", "biases")), (codes, *numbers), strict=False)
            )
            exact = [array.astype(mx.float32) if mode == "affine" else array for array in numbers]
            decoded = mx.dequantize(codes, *exact, mode=mode, dtype=mx.float32, **own)
            values[name] = torch.tensor(np.array(decoded))
        folder = self.start(layout, values, quantization=settings, quantization_config=settings)
        mx.save_safetensors(str(folder / "model.safetensors"), arrays, metadata={"format": "mlx"})

    def compressed_tensors(self, layout: str, preset: str, dtype: torch.dtype, *patterns: str) -> None:
        originals = pick(self.tensors, *patterns)
        layers = torch.nn.ModuleList()
        names = []
        for name, weight in originals.items():
            for module, rows in linear_modules(name, weight):
                names.append(module)
                layers.append(torch.nn.Linear(*reversed(rows.shape), bias=False, dtype=dtype))
                layers[-1].weight.data = rows.to(dtype)
        scheme = preset_name_to_scheme(preset, ["Linear"])
        rule = scheme.weights
        if preset == "W4A16":
            rule.group_size = 32
        apply_quantization_config(layers, QuantizationConfig(config_groups={"group_0": scheme}))
        for layer in layers:
            groups = layer.weight.data.unflatten(1, (-1, rule.group_size or layer.in_features))
            whole = generate_gparam(groups.min(), groups.max()) if preset == "NVFP4" else None
            if whole is not None:
                layer.weight_global_scale.data = whole
                layer.input_global_scale.data = torch.ones(1)
            layer.weight_scale.data = calculate_qparams(groups.amin(2), groups.amax(2), rule, whole)[0].to(dtype)

        compressor = ModelCompressor.from_pretrained_model(layers)
        compressor.compress_model(layers)
        stored = {name: value.to(dtype) for name, value in self.others(originals).items()}
        for module, layer in zip(names, layers, strict=True):
            stored |= {f"{module}.{part}": value.clone() for part, value in layer.state_dict().items()}
        folder = self.start(layout, {})
        save_file(stored, folder / "model.safetensors")
        compressor.update_config(str(folder))

        # The library decodes to the type of the scales, but NVFP4 always to bf16 unless it is called like this.
        def decode_nvfp4(module: str) -> torch.Tensor:
            packed = stored[f"{module}.weight_packed"]
            codes = unpack_fp4_from_uint8(packed, len(packed), 2 * packed.shape[1], torch.float32)
            scale, whole = stored[f"{module}.weight_scale"].float(), stored[f"{module}.weight_global_scale"]
            return dequantize(codes, scale, args=rule, global_scale=whole, dtype=torch.float32)

        for layer in layers:
            layer.weight_scale.data = layer.weight_scale.data.float()
        compressor.decompress_model(layers)
        decoded = {module: layer.weight.data for module, layer in zip(names, layers, strict=True)}
        self.save_values(layout, fuse(originals, decode_nvfp4 if preset == "NVFP4" else decoded.__getitem__))

    def modelopt(self, layout: str) -> None:
        originals = pick(self.tensors, EXPERTS)
        stored, decoded = self.others(originals), {}
        for name, weight in originals.items():
            for module, rows in linear_modules(name, weight):
                packed, scale, whole = NVFP4QTensor.quantize(rows, 16)
                parts = {"weight": packed._quantized_data, "weight_scale": scale, "weight_scale_2": whole}
                stored |= {f"{module}.{part}": value for part, value in (parts | {"input_scale": whole + 1}).items()}
                decoded[module] = packed.dequantize(
                    torch.float32, scale=scale, double_scale=whole, block_sizes={-1: 16}
                )
        settings = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
        folder = self.start(layout, fuse(originals, decoded.__getitem__), quantization_config=settings)
        save_file(stored, folder / "model.safetensors")

    def gguf(
        self, layout: str, tensors: dict[str, tuple[np.ndarray, GgufType]], architecture: str = "diffusion-gemma"
    ) -> Tensors:
        values = {name: torch.tensor(gguf.dequantize(data, kind)) for name, (data, kind) in tensors.items()}
        writer = gguf.GGUFWriter(self.out / layout, architecture)
        self.describe_model(writer, len(values["model.decoder.norm.weight"]))
        self.describe_tokenizer(writer)
        for name, (data, kind) in tensors.items():
            place, rest = re.findall(r"model\.\w+\.(?:language_model\.)?(?:layers\.(\d+)\.)?(.*)", name)[0]
            prefix = (f"blk.{place}." if place else "") + ("enc_" if "encoder" in name else "")
            if architecture == "gemma4":  # it has only what the encoder pass uses
                if "self_conditioning" in name or (rest == "layer_scalar" and "decoder" in name):
                    continue
                prefix = prefix.removesuffix("enc_")
            writer.add_tensor(prefix + GGUF_NAMES[rest], data, raw_dtype=kind)
        if architecture == "gemma4":
            writer.add_sampling_top_k(64)
            writer.add_sampling_top_p(0.95)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        self.save_values(layout, {name: value for name, value in values.items() if tensors[name][1] != GgufType.F32})
        return values

    def describe_model(self, writer: Any, hidden: int) -> None:
        text = self.config["text_config"]
        sliding = [kind == "sliding_attention" for kind in text["layer_types"]]
        local_rope, global_rope = (text["rope_parameters"][kind] for kind in ("sliding_attention", "full_attention"))
        writer.add_block_count(len(sliding))
        writer.add_context_length(text["max_position_embeddings"])
        writer.add_embedding_length(hidden)
        writer.add_feed_forward_length(text["intermediate_size"])
        writer.add_head_count(text["num_attention_heads"])
        writer.add_head_count_kv([text["num_key_value_heads" if s else "num_global_key_value_heads"] for s in sliding])
        writer.add_rope_freq_base(global_rope["rope_theta"])
        writer.add_rope_freq_base_swa(local_rope["rope_theta"])
        writer.add_layer_norm_rms_eps(text["rms_norm_eps"])
        writer.add_expert_count(text["num_experts"])
        # A random model uses all its experts, or else rounding would decide between them.
        writer.add_expert_used_count(text["top_k_experts" if hidden == text["hidden_size"] else "num_experts"])
        writer.add_expert_feed_forward_length(text["moe_intermediate_size"])
        writer.add_key_length(text["global_head_dim"])
        writer.add_key_length_swa(text["head_dim"])
        writer.add_final_logit_softcapping(text["final_logit_softcapping"])
        writer.add_sliding_window(text["sliding_window"])
        writer.add_sliding_window_pattern(sliding)
        writer.add_uint32("diffusion.canvas_length", self.config["canvas_length"])
        pairs = text["global_head_dim"] // 2
        turning = np.arange(pairs) < pairs * global_rope["partial_rotary_factor"]
        writer.add_tensor("rope_freqs.weight", np.where(turning, 1, 1e30).astype(np.float32))

    def describe_tokenizer(self, writer: Any) -> None:
        tokenizer = json.loads((self.model / "tokenizer.json").read_text())
        markers = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
        texts = {index: text for text, index in tokenizer["model"]["vocab"].items()} | markers
        ids = range(self.config["text_config"]["vocab_size"])
        writer.add_tokenizer_model("gemma4")
        writer.add_token_list([texts.get(index, f"[PAD{index}]") for index in ids])
        writer.add_token_types([gguf.TokenType.CONTROL if index in markers else gguf.TokenType.NORMAL for index in ids])
        writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
        writer.add_eos_token_id(self.config["text_config"]["eos_token_id"])

    def text_arrays(self) -> dict[str, np.ndarray]:
        return {name: value.float().numpy() for name, value in self.tensors.items() if "vision" not in name}

    def q8_0(self, layout: str) -> None:
        tensors = {}
        for name, array in self.text_arrays().items():
            kind = GgufType.Q8_0 if array.ndim > 1 and "router" not in name else GgufType.F32
            tensors[name] = gguf.quantize(array, kind), kind
        self.gguf(layout, tensors)
        self.gguf(f"gemma4-{layout}", tensors, "gemma4")

    def k_quants(self, layout: str, twin: str) -> None:
        random = np.random.default_rng(0)
        hidden = self.config["text_config"]["hidden_size"]
        wide = [GgufType.Q4_K, GgufType.Q4_K, GgufType.Q6_K, GgufType.Q5_K, GgufType.Q4_K]
        wide += [GgufType.Q3_K, GgufType.Q3_K, GgufType.IQ4_XS]
        narrow = [GgufType.Q5_0, GgufType.Q8_0, GgufType.Q5_1, GgufType.Q4_0, GgufType.Q4_1]
        narrow += [GgufType.IQ4_NL, GgufType.MXFP4]
        tensors = {}
        for name, array in self.text_arrays().items():
            shape = [256 if size == hidden else size for size in array.shape]
            if "gate_up_proj" in name:
                shape[1] = array.shape[1]
            if len(shape) == 1 or "router" in name:
                tensors[name] = random.normal(0.25 if len(shape) == 1 else 0, 0.05, shape).astype("f4"), GgufType.F32
                continue
            kinds = narrow if shape[-1] % 256 else wide
            kinds.append(kinds.pop(0))
            tensors[name] = random_blocks(random, shape, kinds[0]), kinds[0]
        values = self.gguf(layout, tensors)
        self.gguf(twin, {name: (value.numpy(), GgufType.F32) for name, value in values.items()})


def random_blocks(random: np.random.Generator, shape: list[int], kind: GgufType) -> np.ndarray:
    """Every bit is random, but for the half-precision factors, which give values of about 0.05 around zero."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (int(np.prod(shape)) // values, size), dtype=np.uint8)
    factors = {
        GgufType.Q4_0: {0: 1e-2},
        GgufType.Q4_1: {0: 1e-2, 2: -7.5e-2},
        GgufType.Q5_0: {0: 5e-3},
        GgufType.Q5_1: {0: 5e-3, 2: -7.75e-2},
        GgufType.Q8_0: {0: 7e-4},
        GgufType.Q4_K: {0: 2e-4, 2: 1.5e-3},
        GgufType.Q5_K: {0: 1e-4, 2: 1.55e-3},
        GgufType.Q6_K: {208: 4e-5},
        GgufType.Q3_K: {108: 1.2e-3},
        GgufType.IQ4_NL: {0: 7e-4},
        GgufType.IQ4_XS: {0: 4e-5},
        GgufType.MXFP4: {},
    }
    if kind == GgufType.MXFP4:
        blocks[:, 0] = random.integers(120, 123, len(blocks))
    for offset, factor in factors[kind].items():
        blocks[:, offset : offset + 2] = (factor * random.uniform(0.5, 1.5, (len(blocks), 1))).astype("<f2").view("u1")
    return blocks.reshape(*shape[:-1], -1)


def main() -> None:
    model, out = map(Path, sys.argv[1:])
    out.mkdir(parents=True, exist_ok=True)
    maker = Maker(model, out)
    maker.mlx("mlx-4bit", 4, 8)
    maker.mlx("mlx-8bit", 8, 8)
    maker.mlx("mlx-3bit", 3, 6, group=32)
    maker.mlx("mlx-5bit", 5, 6)
    maker.mlx("mlx-mxfp4", 4, 4, group=32, mode="mxfp4")
    maker.mlx("mlx-nvfp4", 4, 4, group=16, mode="nvfp4")
    maker.mlx("mlx-mxfp8", 8, 8, group=32, mode="mxfp8")
    maker.compressed_tensors("fp8-dynamic", "FP8_DYNAMIC", torch.bfloat16, EXPERTS, MLP, ATTENTION)
    maker.compressed_tensors("awq", "W4A16", torch.float16, EXPERTS, ATTENTION)
    maker.compressed_tensors("nvfp4-redhat", "NVFP4", torch.bfloat16, EXPERTS, MLP)
    maker.modelopt("nvfp4-nvidia")
    maker.q8_0("q8_0.gguf")
    maker.k_quants("k-quants.gguf", "k-quants-f32.gguf")


if __name__ == "__main__":
    main()
