"""Data and rules about NVIDIA's GPUs and drivers."""
