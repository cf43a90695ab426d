"""The two commands that come before a first run: `init` and `doctor`."""
