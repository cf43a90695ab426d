"""Reads facts from binaries. Nothing here runs what it reads, or decides what is a fault."""
