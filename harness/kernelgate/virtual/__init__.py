"""The virtual GPU. `native/` and `guest/` run in the command's processes, the rest in ours.

- `virtual/native` is one preloaded C library, to which a stub `libcuda.so` and `libnvidia-ml.so`
  forward. Its symbols have no version, so they come ahead of any CUDA 12 or 13 runtime, even one
  that auditwheel has renamed. `cudart`, `graphs`, `driver`, `compilers`, `nvml`, `cublas` and
  `nccl` hold the modelled functions, which build on the other folders. `protection` keeps the host
  out of device memory, so guest code reads that memory only under `Quietly`. On a real GPU, only
  `tracer` is loaded.
- `virtual/host` is the device server, which holds the rules for a launch. It runs in kernelgate's
  own process, behind a Unix socket, so the command's Python needs none of our packages and shares
  no GIL with them. The library asks each question once.
- `virtual/guest` enters each Python as `sitecustomize`. It replaces each of aten's CUDA kernels
  with a dry run (`pytorch/dry_runs.py`) and a computation (`pytorch/values`), and intercepts
  extension ops at the `BackendSelect` key. Wrap each of its hooks in `errors.ours`, and each call
  on the project's behalf in `errors.forward`, so that an exception is blamed on the right side.
  `torch_internals.py` is the one adapter to torch's private names, also for the probes.

`native/memory/uncomputed.c` knows which memory is uncomputed and whether the host has read any, and
`guest/uncomputed_errors.py` decides which failures that explains.
"""
