"""Computes the values of aten's ops on CPU tensors, as their CUDA kernels do."""
