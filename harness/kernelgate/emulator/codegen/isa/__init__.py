"""The translators of instructions. Each file holds one family, as NVIDIA's PTX ISA groups them."""
