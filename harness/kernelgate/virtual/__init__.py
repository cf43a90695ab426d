"""The virtual GPU. `native/` and `guest/` run in the command's processes, the rest in ours."""
