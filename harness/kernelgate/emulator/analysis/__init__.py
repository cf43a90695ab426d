"""Facts about a routine's PTX that the code generator needs, and the table of opcodes."""
