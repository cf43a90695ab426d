"""The guest: code that runs as `kernelgate_guest` in each Python process on a kernelgate GPU.

That Python may be another one than ours, from 3.9 on, with none of our packages. So these files
import each other relatively, and need only the standard library and, once it is there, torch.
"""
