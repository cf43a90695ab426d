from pathlib import Path

import torch

for library in Path(__file__).parent.glob("_C*.so"):
    torch.ops.load_library(library)
