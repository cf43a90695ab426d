"""The compiler wrapper, which runs in front of every compile. It needs no third-party package.

The wrapper goes by the compilers' own names: `nvcc` in a `CUDA_HOME` that kernelgate assembles, and
`c++` and `cc` on `PATH`. It records every compile, and keeps each object and its PTX. That is how a
finding knows which file refers to a symbol, and whether a library was compiled here.

A shim of `ld` makes the second link of a static runtime (`builder/relinking`), and
`builder/recipes` compiles an outside build's file again.

The object cache is kernelgate's own, because ccache has no wheel and ignores `NVCC_APPEND_FLAGS`,
and sccache needs a server. Its key is the compiler's contents, the command line, and every file
that the preprocessor reads.

`support/cache.py` guards the cache against damage. List a new kind of cache folder in
`support/pruning.py`.
"""
