"""Teacher forcing, in prefill and in decode, and the distance between two models' predictions."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import transformers

# A prediction is kept as this many likeliest tokens and one sum for the rest, which is a hundredth
# of the size.
_KEPT = 256
_DECODE_STEPS = 4
# The name of the cache argument differs by the model, and by the release of transformers.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
_EXPERT_KEYS = ("num_experts_per_tok", "num_local_experts", "num_experts", "n_routed_experts")


class Question(NamedTuple):
    """A question's tokens, of which the last `scored` belong to the right answer."""

    tokens: list[int]
    scored: int

    @property
    def steps(self) -> int:
        return min(_DECODE_STEPS, self.scored // 2)


def routes(config: Any) -> bool:
    """Returns whether the model is a mixture of experts."""
    return any(getattr(config.get_text_config(), key, 0) for key in _EXPERT_KEYS)


def encode(tokenizer: Any, prompt: str, target: str) -> Question:
    """Tokenises a prompt and its answer, without the last line of gsm8k's answer.

    That line repeats the result, so its tokens show next to nothing.
    """
    working = target.partition("\n####")[0]
    tokens = tokenizer(f"{prompt} {working}").input_ids
    return Question(tokens, max(1, len(tokens) - len(tokenizer(prompt).input_ids)))


@contextlib.contextmanager
def fp32_head(model: Any) -> Iterator[None]:
    """Computes the model's output layer in fp32 inside the block.

    Rounding the logits to 16 bits would hide the errors of the layers before them.
    """
    head = model.get_output_embeddings()
    weight, bias = getattr(head, "weight", None), getattr(head, "bias", None)
    with contextlib.ExitStack() as stack:
        if weight is not None and weight.dtype in (torch.float16, torch.bfloat16):
            wide = weight.float(), None if bias is None else bias.float()
            stack.enter_context(
                head.register_forward_hook(
                    lambda _, inputs, __: torch.nn.functional.linear(inputs[0].float(), *wide)
                )
            )
        yield


def rounding_cache(model: Any, dtype: Any) -> Any:
    """Returns a kv cache that rounds its keys and values as a cache of this fp8 dtype would."""
    limit = torch.finfo(dtype).max

    class Rounding(transformers.DynamicCache):  # type: ignore[misc]
        def update(self, keys: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
            rounded = (x.clamp(-limit, limit).to(dtype).to(x.dtype) for x in (keys, values))
            return super().update(*rounded, *args, **kwargs)

    return Rounding(config=model.config)


def teacher_force(
    model: Any, question: Question, cache: Any = None, enter: Callable[[str], None] = lambda _: None
) -> Any:
    """Returns the logits at each scored token.

    The last few tokens are decoded one at a time, through the kv cache.
    """
    tokens = torch.tensor([question.tokens[:-1]], device=model.device)
    start, count = tokens.shape[1] - question.steps, question.scored - question.steps
    taken = inspect.signature(model.forward).parameters
    name = next((each for each in _CACHE_NAMES if each in taken), _CACHE_NAMES[1])
    state = {} if cache is None else {name: cache}
    enter("prefill")
    output = model(tokens[:, :start].contiguous(), logits_to_keep=count, use_cache=True, **state)
    logits = [output.logits[0, -count:].cpu()]
    enter("decode")
    for at in range(start, tokens.shape[1]):
        kept = next((value for key, value in output.items() if key in _CACHE_NAMES), None)
        if kept is None:
            raise RuntimeError("the model returns no kv cache, so it cannot decode")
        output = model(tokens[:, at : at + 1].contiguous(), use_cache=True, **{name: kept})
        logits.append(output.logits[0].cpu())
    return torch.cat(logits).float()


def _lumped(logits: Any, likeliest: Any) -> Any:
    wide = logits.double()
    rest = wide.scatter(-1, likeliest, -torch.inf).logsumexp(-1, keepdim=True)
    return torch.cat([wide.gather(-1, likeliest), rest], -1).log_softmax(-1)


def summarise(logits: Any) -> dict[str, Any]:
    likeliest = logits.topk(min(_KEPT, logits.shape[-1] - 1)).indices
    masked = int(logits.isneginf().sum())
    return {"likeliest": likeliest, "logs": _lumped(logits, likeliest), "masked": masked}


def kl(reference: dict[str, Any], logits: Any) -> list[float]:
    """Returns the KL divergence from the reference at each token.

    Every value is NaN if more logits are not finite than the reference has masked.
    """
    if int((~logits.isfinite()).sum()) > reference["masked"]:
        return [torch.nan] * len(logits)
    p, q = reference["logs"], _lumped(logits, reference["likeliest"])
    return list((p.exp() * (p - q)).masked_fill(p.isneginf(), 0).sum(-1).clamp(min=0).tolist())
