//! A file per output format, each a pure function of a snapshot.
