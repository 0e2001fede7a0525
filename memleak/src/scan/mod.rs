//! Who holds the surviving blocks: reads the memory of the target for pointers to them.
