//! The flags that silence known sites.
