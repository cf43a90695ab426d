"""Runs a kernel's PTX on the CPU. PTX and buffers go in, and buffers come out.

At a kernel's first launch, the device server parses its PTX (`ptx`), analyses it (`analysis`), and
compiles it through llvmlite (`codegen`) into a cached shared library. `codegen/passes.py` lists the
passes, which go by the traits that each instruction declares in `analysis/opcodes.py`. The
command's process loads that library, since the memory is there. The C `runtime` schedules the
blocks, and does a matrix instruction or a TMA copy in one call.

A warp runs as one vector of 32 lanes, on a fiber that yields at barriers and in polling loops. The
virtual GPU checks its accesses, and thus learns which tensors a launch has read and written.

The `sanitizer` instruments a kernel as it is compiled (`instrument/`), and checks it as it runs
(`rt/`). The runtime reaches it only through the events of `runtime/observer.h`. It shadows
uninitialised bytes as MemorySanitizer does, and finds races with vector clocks and FastTrack's
epochs.
"""
