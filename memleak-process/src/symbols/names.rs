//! Tidies names: for showing, and for keys that survive a rebuild.

use std::path::{Component, Path, PathBuf};

use memleak_report::units;

/// Template instances can run to megabytes.
const MAX_CHARACTERS: usize = 1024;

/// What compilers append to the copies and pieces that they make of a function.
const CLONE_SUFFIXES: [&str; 10] = [
    ".isra",
    ".constprop",
    ".part",
    ".cold",
    ".lto_priv",
    ".llvm",
    ".localalias",
    ".__uniq",
    ".specialized",
    " [clone ",
];

/// Text from the target's files, made safe to show.
pub fn shown(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => units::printable(&text[..end]) + "...",
        None => units::printable(text),
    }
}

/// A symbol, demangled, without a symbol version or glibc's prefix for internal calls.
pub fn function(symbol: &str) -> String {
    let symbol = symbol.strip_prefix("__GI_").unwrap_or(symbol);
    let versioned = symbol.split_once("@@").or(symbol.split_once("@GLIBC"));
    let symbol = versioned.map_or(symbol, |(name, _)| name);
    shown(demangled(symbol).as_deref().unwrap_or(symbol))
}

fn demangled(symbol: &str) -> Option<String> {
    // Without the prefix, a C function called `f` would read as the type `float`.
    (symbol.starts_with("_Z") || symbol.starts_with("_R")).then_some(())?;
    match rustc_demangle::try_demangle(symbol) {
        Ok(name) => Some(format!("{name:#}")),
        Err(_) => cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok(),
    }
}

/// A source file's path without the `.` and `..` that builds leave in it.
pub fn file(path: &Path) -> String {
    let mut tidy = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if tidy.file_name().is_some() => drop(tidy.pop()),
            part => tidy.push(part),
        }
    }
    shown(&tidy.to_string_lossy())
}

/// The part of a compiled function's name that its source decides.
pub fn stable_function(name: &str) -> &str {
    let is_suffix = |(at, suffix): &(usize, &str)| {
        *suffix == " [clone "
            || matches!(name[at + suffix.len()..].chars().next(), None | Some('.'))
    };
    let found = CLONE_SUFFIXES.iter().flat_map(|suffix| name.match_indices(suffix));
    &name[..found.filter(is_suffix).map(|(at, _)| at).min().unwrap_or(name.len())]
}

/// A variable's name without an ABI tag, or the number that GCC gives a function's statics.
pub fn variable(name: &str) -> &str {
    let name = stable_function(name.strip_suffix("[abi:cxx11]").unwrap_or(name));
    name.rsplit_once('.')
        .filter(|(_, number)| number.parse::<u32>().is_ok())
        .map_or(name, |split| split.0)
}

/// A perf map's name without the compiler's tier or the position in the file.
pub fn stable_jit_function(name: &str) -> &str {
    let v8 = ["JS:", "LazyCompile:", "Function:", "Eval:", "Script:", "InterpretedFunction:"];
    match v8.iter().find_map(|tag| name.strip_prefix(tag)) {
        Some(name) => name
            .trim_start_matches(['*', '~', '^', '+', '\''])
            .trim_end_matches(|c: char| c == ':' || c.is_ascii_digit()),
        // .NET ends a name with its tier, as in "[OptimizedTier1]".
        None => name.rsplit_once(")[").map_or(name, |(name, _)| name),
    }
}

/// A module's file name without versions and hashes: `libssl.so.3` and `libc-2.31.so` give
/// `libssl` and `libc`.
pub fn stable_module(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.strip_suffix(" (deleted)").unwrap_or(&name);
    let name =
        name.strip_suffix(".so").or(name.split_once(".so.").map(|(name, _)| name)).unwrap_or(name);
    let is_version = |part: &str| {
        part.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit())
            || part.len() >= 8 && part.chars().all(|c| c.is_ascii_hexdigit())
    };
    let parts = name.split(['-', '.']).enumerate();
    let kept: Vec<_> =
        parts.filter(|&(i, part)| i == 0 || !is_version(part)).map(|p| p.1).collect();
    kept.join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_share_their_functions_name() {
        for name in ["grow", "grow.isra.0", "grow.part.0.cold", "grow.llvm.1234", "grow.cold"] {
            assert_eq!(stable_function(name), "grow");
        }
        assert_eq!(stable_function("a::b(int) [clone .constprop.0] [clone .cold]"), "a::b(int)");
        assert_eq!(stable_function("main.partition"), "main.partition");
    }

    #[test]
    fn tiers_share_their_functions_name() {
        for name in
            ["JS:*leak /app/a.js:3:14", "JS:~leak /app/a.js:9:1", "LazyCompile:leak /app/a.js:3"]
        {
            assert_eq!(stable_jit_function(name), "leak /app/a.js");
        }
        let tiers = ["void [app] A::B()[QuickJitted]", "void [app] A::B()[OptimizedTier1]"];
        assert_eq!(stable_jit_function(tiers[0]), stable_jit_function(tiers[1]));
        assert_eq!(stable_jit_function("py::grow:/app/a.py"), "py::grow:/app/a.py");
    }

    #[test]
    fn modules_lose_their_versions() {
        for (path, name) in [
            ("/lib/libssl.so.3", "libssl"),
            ("/lib/libc-2.31.so", "libc"),
            ("/lib/libstdc++.so.6.0.33 (deleted)", "libstdc++"),
            ("/lib/libstd-d3b07384d113edec.so", "libstd"),
            ("/usr/bin/python3.13", "python3"),
            ("/opt/api-server-v1.4.2", "api-server"),
            ("/opt/7zip", "7zip"),
        ] {
            assert_eq!(stable_module(Path::new(path)), name);
        }
    }

    #[test]
    fn symbols_are_demangled() {
        for (symbol, name) in [
            ("_ZN5cache3addEi.isra.0", "cache::add(int) [clone .isra.0]"),
            ("_ZN3app4grow17h0123456789abcdefE.llvm.42", "app::grow"),
            ("_RNvCs1234_3app4grow", "app::grow"),
            ("_Znwm@@GLIBCXX_3.4", "operator new(unsigned long)"),
            ("f", "f"),
        ] {
            assert_eq!(function(symbol), name);
        }
        assert_eq!(
            ["queue.0", "ns::queue", "pool.lto_priv.0"].map(variable),
            ["queue", "ns::queue", "pool"]
        );
        assert_eq!(file(Path::new("./csu/../csu/./start.c")), "csu/start.c");
        assert_eq!(file(Path::new("../../src/a.c")), "../../src/a.c");
    }

    #[test]
    fn shown_names_are_short_and_harmless() {
        assert_eq!(function("__GI___strdup"), "__strdup");
        assert_eq!(function("fopen@@GLIBC_2.2.5"), "fopen");
        assert_eq!(function("größe\x1b[2J"), r"größe\u{1b}[2J");
        assert_eq!(shown(&"é".repeat(5000)).chars().count(), MAX_CHARACTERS + 3);
    }
}
