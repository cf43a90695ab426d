"""What each instruction does. A file holds one family, in the terms of NVIDIA's PTX ISA."""
