"""The probes that run a model and compare it with its reference."""
