"""Adds the checks to a kernel while it is compiled. `../rt` makes them at run time."""
