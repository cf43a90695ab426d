"""Translates PTX to native code through LLVM. A warp runs as one vector of 32 lanes.

Diverged lanes wait under masks, and reconverge at the first basic block that they share. If some
lanes must wait while others go on, the warp splits into several fibers.

Which registers stay scalar (`analysis/affine.py`) depends on how the block's threads fall into
warps, so a kernel is compiled once for each such tiling. Each access is checked against the region
that its instruction last reached, and otherwise asks the virtual GPU.

`passes.py` lists the compiler's passes. `kernel`, `passes`, `function` and `isa` call the
sanitizer's instrumentation, which is built on the other modules here.
"""
