"""Parses PTX text into typed instructions. This package knows nothing of running them."""
