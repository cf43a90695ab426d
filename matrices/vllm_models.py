"""Writes the models of vllm.toml into ../vllm-models, beside the checkout.

- `deepseek-v2-seeded` has DeepSeek-V2's attention, two small layers, and SEEDED RANDOM WEIGHTS. The
  smallest real model of that architecture has 16 billion weights.
- `granite-nvfp4` is granite's MoE with its experts quantised to NVFP4, in ModelOpt's layout.
- `granite-nvfp4-dequantised` has the very same weights in bf16, for transformers.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
import vllm_nvfp4 as nvfp4
from safetensors.torch import save_file
from torch import Tensor

FOLDER = Path(__file__).resolve().parents[1] / "vllm-models"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
CALIBRATION = (
    "Question: A baker makes 14 trays of 12 rolls, and sells 3/4 of them at $0.50 each. How much "
    "does she earn?\nAnswer: She makes 14 * 12 = <<14*12=168>>168 rolls, and sells 126. So she "
    "earns 126 * 0.5 = $63.\n#### 63\n\nThe capital of France is Paris, which lies on the Seine."
)
# The input scales leave room for activations that are this many times those of the calibration.
HEADROOM = 4


def seeded_deepseek(folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    config = transformers.DeepseekV2Config(
        vocab_size=len(tokenizer),
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        hidden_size=256,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=16,
        q_lora_rank=None,
        first_k_dense_replace=1,
        moe_intermediate_size=128,
        n_routed_experts=8,
        num_experts_per_tok=2,
        n_shared_experts=1,
        n_group=1,
        topk_group=1,
        # With the usual 0.02, attention would be nearly uniform, and would hide a wrong key.
        initializer_range=0.06,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _input_scales(model: Any, tokenizer: Any) -> list[list[float]]:
    """Returns each layer's global scales for the inputs of its experts' two products."""
    largest = [[0.0, 0.0] for _ in model.model.layers]
    for experts, seen in zip(nvfp4.experts_of(model), largest, strict=True):

        def note(x: Tensor, product: int, seen: list[float] = seen) -> Tensor:
            seen[product] = max(seen[product], float(x.abs().max()))
            return x

        nvfp4.wrap_inputs(experts, note)
    model(**tokenizer(CALIBRATION, return_tensors="pt"))
    return [[nvfp4.global_scale(HEADROOM * each) for each in seen] for seen in largest]


def _quantise(weight: Tensor, names: list[str], input_scale: float) -> dict[str, Tensor]:
    """Rounds one expert's `weight` in place, and returns the checkpoint's tensors for its parts."""
    scale, saved = nvfp4.global_scale(float(weight.abs().max())), {}
    for name, part in zip(names, weight.chunk(len(names)), strict=True):
        packed, scales = nvfp4.quantise(part, scale)
        part.copy_(nvfp4.dequantise(packed, scales) * scale)
        saved |= {
            f"{name}.weight": packed,
            f"{name}.weight_scale": scales,
            f"{name}.weight_scale_2": torch.tensor(scale),
            f"{name}.input_scale": torch.tensor(input_scale),
        }
    return saved


def quantised_granite(folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(GRANITE)
    model = transformers.AutoModelForCausalLM.from_pretrained(GRANITE, dtype=torch.bfloat16)
    scales = model.config.nvfp4_input_scales = _input_scales(model, tokenizer)
    saved = {name: each for name, each in model.named_parameters() if ".experts." not in name}
    for layer, (experts, (first, second)) in enumerate(
        zip(nvfp4.experts_of(model), scales, strict=True)
    ):
        for number in range(experts.num_experts):
            name = f"model.layers.{layer}.block_sparse_moe.experts.{number}"
            halves = [f"{name}.gate_proj", f"{name}.up_proj"]
            saved |= _quantise(experts.gate_up_proj[number], halves, first)
            saved |= _quantise(experts.down_proj[number], [f"{name}.down_proj"], second)
    dequantised = folder.with_name(f"{folder.name}-dequantised")
    model.save_pretrained(dequantised)
    tokenizer.save_pretrained(dequantised)
    model.config.quantization_config = {
        "quant_method": "modelopt",
        "quant_algo": "NVFP4",
        "group_size": nvfp4.BLOCK,
        "ignore": ["lm_head", "*self_attn*", "*.gate"],
    }
    model.config.save_pretrained(folder)
    save_file(saved, folder / "model.safetensors")
    tokenizer.save_pretrained(folder)


def main() -> None:
    makers: dict[str, Callable[[Path], None]] = {
        "deepseek-v2-seeded": seeded_deepseek,
        "granite-nvfp4": quantised_granite,
    }
    for name, make in makers.items():
        # The tokenizer is saved last.
        if not (FOLDER / name / "tokenizer.json").exists():
            with torch.no_grad():
                make(FOLDER / name)
        print(FOLDER / name)


if __name__ == "__main__":
    main()
