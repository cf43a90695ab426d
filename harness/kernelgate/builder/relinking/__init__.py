"""Links a second time, with the shared CUDA runtime, whatever is linked with the static one.

The virtual GPU can stand in only for a shared runtime. The project's own output is never changed:
the second output, its relinked copy, goes into a store, and is run in its place.
"""
