//! The memory of a process, from its core file.
