"""Runs a kernel's PTX on the CPU. PTX and buffers go in, and buffers come out."""
