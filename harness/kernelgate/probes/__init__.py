"""Probes: programs that run in a child process, and alone import torch, lm-eval and the wheel."""
