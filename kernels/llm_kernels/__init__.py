"""CUDA kernels for LLM inference. `ops` has the functions, `reference` their plain-torch twins."""

from llm_kernels import ops, reference

__all__ = ["ops", "reference"]
