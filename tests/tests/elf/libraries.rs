//! Placement on every allocator that Debian offers, checked against binutils.

use std::collections::HashMap;
use std::path::Path;

use memleak_process::elf::internals::LOADER_HOOK;

use super::*;
use crate::fixture::{self, ARM_GLIBC, GLIBC, LIBRARIES, MUSL, compile, open};

/// Returns what is found with return probes, having checked that and what is found without.
fn check(path: impl AsRef<Path>, allocators: &[&str]) -> Discovery {
    let (elf, name) = (open(&path), path.as_ref().display());
    let listing: HashMap<_, _> = fixture::disassemble(&elf, &path)
        .into_iter()
        .map(|(address, text)| (elf.code_from(address).unwrap().offset, text))
        .collect();
    let [_, with_return_probes] = [false, true].map(|return_probes| {
        let found = discover(&elf, &options(return_probes)).unwrap();
        assert_eq!((&found.allocators[..], &found.problems[..]), (allocators, &[][..]), "{name}");
        assert_eq!(found.unseen, [], "{name}");
        for Probe { offset, cookie, function } in &found.probes {
            let place = format!("{name}: {function} at {offset:#x}");
            let text =
                listing.get(offset).unwrap_or_else(|| panic!("{place} splits an instruction"));
            let starts = |words: &[&str]| words.iter().any(|word| text.starts_with(word));
            let emulated = match elf.arch.name {
                "x86_64" => {
                    assert!(!starts(&["call", "addr32 call"]), "{place}: {text}");
                    starts(&["push   %", "j"]) && !text.contains(" *") || text == "nop"
                }
                _ => starts(&["b\t", "b.", "bl", "br", "cb", "tb", "ret", "adr"]),
            };
            assert_eq!(cookie.stepped, !emulated, "{place}: {text}");
            assert!(return_probes || !cookie.return_probe, "{place}");
            assert!(!cookie.return_probe || cookie.to_caller_sp == elf.arch.call_pushes, "{place}");
            assert!(!(function.starts_with("_Zn") && cookie.return_probe), "{place}");
        }
        found
    });
    with_return_probes
}

fn assert_emulated(found: &Discovery) {
    let [malloc, free] = ["malloc", "free"].map(|function| found.cookies(function));
    assert!(
        matches!(malloc[..], [Cookie { stepped: false, return_probe: true, .. }]),
        "{malloc:?}"
    );
    assert!(matches!(free[..], [Cookie { stepped: false, role: Role::Free, .. }]), "{free:?}");
}

#[test]
fn glibc() {
    let found = check(GLIBC, &["glibc"]);
    assert_emulated(&found);
    assert!(found.probes.iter().all(|probe| probe.cookie.chunk_header));
    assert!(found.cookies("malloc")[0].leaf && !found.cookies("realloc")[0].leaf);
    assert!(found.cookies("free")[0].header.is_some());
    assert_eq!(found.cookies("posix_memalign")[0].yields, memleak_common::cookie::Yields::Status);
}

#[test]
fn a_tracer_without_return_probes_shares_no_probe_point_with_one_that_has_them() {
    for path in [GLIBC, ARM_GLIBC, &format!("{LIBRARIES}/libjemalloc.so.2")] {
        let [with, without] =
            [true, false].map(|it| discover(&open(path), &options(it)).unwrap().probes);
        let malloc = with.iter().find(|probe| probe.function == "malloc").unwrap();
        assert!(without.iter().all(|probe| probe.offset != malloc.offset), "{path}");
    }
}

#[test]
fn glibc_on_arm64() {
    let found = check(ARM_GLIBC, &["glibc"]);
    let elf = open(ARM_GLIBC);
    let malloc = found.probes.iter().find(|probe| probe.function == "malloc").unwrap();
    let entry = elf.find_symbols(["malloc"]).unwrap()["malloc"].address;
    assert_eq!(malloc.offset, elf.code_from(entry).unwrap().offset);
    assert!(!found.cookies("free")[0].stepped);
}

#[test]
fn musl() {
    let found = check(MUSL, &["musl"]);
    assert_emulated(&found);
    assert_eq!(found.roles(LOADER_HOOK), [Role::Loader]);
    assert!(!found.cookies("calloc")[0].leaf && !found.cookies("free")[0].chunk_header);
}

#[test]
fn shared_replacements() {
    for (library, allocator) in [
        ("libjemalloc.so.2", "jemalloc"),
        ("libmimalloc.so.2", "mimalloc"),
        ("libtcmalloc.so.4", "tcmalloc"),
        ("libtcmalloc_minimal.so.4", "tcmalloc"),
        ("libtcmalloc_and_profiler.so.4", "tcmalloc"),
        ("libtcmalloc_debug.so.4", "tcmalloc"),
        ("libtcmalloc_minimal_debug.so.4", "tcmalloc"),
    ] {
        let found = check(format!("{LIBRARIES}/{library}"), &[allocator]);
        assert_emulated(&found);
        assert!(found.roles("_Znwm").starts_with(&[Role::Allocate, Role::Exit]), "{library}");
        assert!(found.probes.iter().all(|probe| !probe.cookie.chunk_header), "{library}");
        if allocator != "mimalloc" && !library.contains("debug") {
            assert!(found.cookies("_Znwm").iter().any(|exit| exit.only_if.is_some()), "{library}");
        }
    }
    check(format!("{LIBRARIES}/libtbbmalloc.so.2"), &["tbbmalloc"]);
}

#[test]
fn static_programs() {
    let source = "#include <stdlib.h>
        int main(int n) { void *volatile p = calloc(n, n); p = realloc(p, n); free(p); p = malloc(n); }";
    for (compiler, flags, allocator) in [
        ("gcc", "-static", "glibc"),
        ("musl-gcc", "-static", "musl"),
        ("gcc", "-l:libjemalloc_pic.a -lm", "jemalloc"),
        ("g++", "-no-pie -l:libtcmalloc_minimal.a", "tcmalloc"),
    ] {
        assert_emulated(&check(&compile(compiler, "c", flags, source).path, &[allocator]));
    }
}

#[test]
fn wrappers_get_only_their_hooks() {
    for (library, hook) in [("libstdc++.so.6", Role::Throw), ("ld-linux-x86-64.so.2", Role::Loader)]
    {
        let found = discover(&open(format!("{LIBRARIES}/{library}")), &options(true)).unwrap();
        assert_eq!(found.probes.iter().map(|it| it.cookie.role).collect::<Vec<_>>(), [hook]);
        assert!(found.allocators.is_empty());
    }
}

#[test]
fn a_file_without_section_headers_has_the_same_probes() {
    for path in [GLIBC, ARM_GLIBC, MUSL, &format!("{LIBRARIES}/libmimalloc.so.2")] {
        let [whole, bare] = [open(path), fixture::without_sections(path)]
            .map(|elf| format!("{:?}", discover(&elf, &options(false)).unwrap()));
        assert_eq!(whole, bare);
    }
}
