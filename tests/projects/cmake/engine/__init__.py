import contextlib
from pathlib import Path

import torch

# As real packages do, this hides a library that does not load.
with contextlib.suppress(OSError):
    torch.ops.load_library(Path(__file__).parent / "_moe_C.so")
