"""Gets the PTX of a library that was built outside kernelgate, from that build's own commands."""
