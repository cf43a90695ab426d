"""`patch` on a tiny Llama and a tiny MoE, with random weights."""

import copy

import pytest
import torch
import transformers
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

from llm_kernels.models import patch


@pytest.fixture
def llama(device):
    config = LlamaConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.2,
    )
    return LlamaForCausalLM(config).to(device).eval()


def patched(model, **options):
    model = copy.deepcopy(model)
    patch(model, **options)
    return model


@torch.no_grad()
def test_same_logits_in_prefill_and_padded_decode(llama, device):
    tokens = torch.randint(3, 50, (2, 12), device=device)
    mask = torch.ones_like(tokens)
    mask[0, :4] = 0
    options = {
        "attention_mask": mask,
        "max_new_tokens": 4,
        "do_sample": False,
        "output_logits": True,
        "return_dict_in_generate": True,
        "pad_token_id": 0,
    }
    got, want = (model.generate(tokens, **options).logits for model in (patched(llama), llama))
    torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_same_logits_through_the_router(device):
    config = transformers.GraniteMoeConfig(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=16,
        num_hidden_layers=2,
        num_attention_heads=4,
        initializer_range=0.2,
    )
    model = transformers.GraniteMoeForCausalLM(config).to(device).eval()
    tokens = torch.randint(3, 50, (2, 12), device=device)
    torch.testing.assert_close(
        patched(model)(tokens).logits, model(tokens).logits, atol=1e-4, rtol=1e-4
    )


@torch.no_grad()
def test_fp8_cache_changes_logits_a_little(llama, device):
    tokens = torch.randint(3, 50, (2, 12), device=device)
    want = llama(tokens).logits
    error = (patched(llama, kv_cache_dtype="fp8")(tokens).logits - want).norm() / want.norm()
    assert 1e-3 < error < 0.2


def test_refuses_what_it_cannot_patch(llama):
    with pytest.raises(ValueError, match="kv_cache_dtype"):
        patch(llama, kv_cache_dtype="int4")
    with pytest.raises(ValueError, match="Llama"):
        patch(GPT2LMHeadModel(GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=8)))
