"""Facts about a routine's PTX that the code generator needs, and the traits of opcodes."""
