"""Tries and compares the configurations of an autotuned kernel."""
