"""The translators of instructions. Most files hold one family, as NVIDIA's PTX ISA groups them.

`registry.py` finds an instruction's translator, and `access.py` generates the accesses to memory.
"""
