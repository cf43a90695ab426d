"""Builds kernels in the format of Hugging Face's kernel-builder, which have only a build.toml."""
