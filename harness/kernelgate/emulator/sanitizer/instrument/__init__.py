"""Instruments a kernel while it is compiled. `../rt` performs the checks at run time."""
