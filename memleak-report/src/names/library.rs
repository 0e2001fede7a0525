//! Tells the C and C++ runtime's libraries from the program's own files.

/// The C and C++ runtimes, which are stripped nearly everywhere, and whose insides reports fold.
const RUNTIME_LIBRARIES: [&str; 7] =
    ["libc.so", "libc-2.", "libpthread", "ld-linux", "ld-musl-", "libstdc++.", "libc++."];

pub fn is_runtime_library(file_name: &str) -> bool {
    RUNTIME_LIBRARIES.iter().any(|name| file_name.starts_with(name))
}

/// Whether a group's type is a class of the program's own, and not a container's node or a guess
/// such as "text".
pub fn is_own_type(name: &str) -> bool {
    !name.starts_with("std::")
        && !name.contains(' ')
        && name.contains(|c: char| !c.is_ascii_lowercase())
}
