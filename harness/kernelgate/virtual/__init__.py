"""The virtual GPU. `runtime/` and `guest/` live in the command's processes, and the rest in ours."""
