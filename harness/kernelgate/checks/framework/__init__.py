"""Defines what a check is, what it is given, and how the checks are run."""
