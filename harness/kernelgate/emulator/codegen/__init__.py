"""Translates PTX to native code through LLVM. A warp runs as one vector of 32 lanes.

`passes.py` lists the compiler's passes. `kernel`, `passes`, `function` and `isa` call the
sanitizer's instrumentation, which is built on the other modules here.
"""
