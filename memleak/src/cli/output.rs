//! The flags that choose and shape the output.
