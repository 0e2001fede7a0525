//! Names for frames.
