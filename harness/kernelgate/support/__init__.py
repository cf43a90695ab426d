"""General utilities for files, caches, processes and text, with nothing specific to CUDA."""
