"""Starts a probe as a child process, and carries its request and its answer."""
