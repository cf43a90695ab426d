"""Finds the compilers, and assembles a CUDA toolkit around nvcc."""
