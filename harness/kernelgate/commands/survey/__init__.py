"""Finds what `init` writes under `[launch]`, by reading a project's files and running none."""
