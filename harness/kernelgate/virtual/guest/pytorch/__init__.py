"""Hooks into torch's dispatcher: aten's ops on the CPU, and the project's own ops."""
