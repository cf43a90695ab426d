"""Translates PTX to native code through LLVM. A warp runs as one vector of 32 lanes."""
