//! Tells the C and C++ runtime's libraries from the program's own files.

/// The C and C++ runtimes, which are stripped nearly everywhere, and whose insides reports fold.
const RUNTIME_LIBRARIES: [&str; 7] =
    ["libc.so", "libc-2.", "libpthread", "ld-linux", "ld-musl-", "libstdc++.", "libc++."];

pub fn is_runtime_library(file_name: &str) -> bool {
    RUNTIME_LIBRARIES.iter().any(|name| file_name.starts_with(name))
}
