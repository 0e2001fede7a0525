//! What a mapped ELF file says: its allocators, where to probe them, and how to unwind its code.
