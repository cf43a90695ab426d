"""The virtual GPU. `runtime/` and `guest/` live in the command's processes, the rest in ours."""
