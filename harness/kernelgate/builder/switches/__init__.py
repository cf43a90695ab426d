"""Finds the switches with which a project's build turns CUDA on, without running any of it."""
