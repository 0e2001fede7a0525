//! The kernel side, as the program drives it.
