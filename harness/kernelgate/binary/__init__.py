"""Facts read from bytes. Nothing here runs what it reads, or decides what counts as a fault."""
