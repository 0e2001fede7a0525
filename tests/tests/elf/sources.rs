//! What is taken for an allocator, in small libraries compiled for the purpose.

use std::fs::File;

use memleak_process::elf::Pool;
use memleak_report::model::Unseen;

use super::*;
use crate::fixture::{ARM_GCC, compile};

const FLAGS: &str = "-O2 -shared -fPIC -fno-builtin";
const PAIR: &str = "void *bin, *grow(long);
    void *ALLOC(long n) { void **p = bin; if (!p) return (char *)grow(n) + 8; bin = *p; return p; }
    void FREE(void **p) { if (p) *p = bin, bin = p; }";

fn library(source: &str, options: &ProbeOptions) -> Discovery {
    discover(&compile("gcc", "c", FLAGS, source).elf, options).unwrap()
}

fn pair(alloc: &str, free: &str) -> String {
    PAIR.replace("ALLOC", alloc).replace("FREE", free)
}

fn pool(text: &str) -> ProbeOptions {
    ProbeOptions { pools: vec![text.parse().unwrap()], ..options(true) }
}

#[test]
fn a_family_needs_both_a_malloc_and_a_free() {
    for (alloc, free, expected) in [
        ("malloc", "free", &["malloc"][..]),
        ("malloc", "release", &[]),
        ("obtain", "free", &[]),
        ("_rjem_mallocx", "_rjem_sdallocx", &["jemalloc"]),
        ("mi_malloc_aligned", "mi_free", &["mimalloc"]),
        ("tc_new", "tc_delete", &[]),
    ] {
        let found = library(&pair(alloc, free), &options(true));
        let starts = found.probes.iter().filter(|it| it.cookie.role != Role::Exit).count();
        assert_eq!((&found.allocators[..], starts), (expected, 2 * expected.len()));
    }
}

#[test]
fn static_and_indirect_functions_are_not_the_c_librarys() {
    let hidden = pair("__attribute__((used)) static malloc", "free")
        .replace("void *__attribute__((used)) static", "__attribute__((used)) static void *");
    let indirect = pair("pick", "free") + "void *malloc(long) __attribute__((ifunc(\"pick\")));";
    for source in [hidden, indirect] {
        assert!(library(&source, &options(true)).probes.is_empty());
    }
}

#[test]
fn a_prefix_overrides_discovery() {
    let source = pair("malloc", "free") + &pair("my_malloc", "my_free");
    let found = library(&source, &ProbeOptions { prefix: Some("my_".into()), ..options(true) });
    let mut functions: Vec<_> = found.probes.iter().map(|probe| &probe.function).collect();
    functions.dedup();
    assert_eq!(functions, ["my_malloc", "my_free"]);
}

#[test]
fn a_static_cxx_library_leaves_its_operators_to_malloc() {
    let source = "int main() { int *volatile p = new int[9]; delete[] p; }";
    let found = discover(&compile("g++", "c++", "-static", source).elf, &options(true)).unwrap();
    assert_eq!(found.allocators, ["glibc"]);
    assert!(found.probes.iter().all(|probe| !probe.function.starts_with("_Z")), "{found:?}");
    assert_eq!(found.roles("__cxa_throw"), [Role::Throw]);
}

#[test]
fn a_pool_is_probed_at_each_exit_wherever_it_lies() {
    let source = "void *malloc(long), *memset(void *, int, long), *bins[8], warn(void);
        __attribute__((noipa)) static void *refill(long n) { warn(); return bins[n]; }
        void *get(void *pool, long n) {
            switch (n) {
            case 1: return bins[1]; case 2: return refill(n + (long)pool); case 3: return malloc(8);
            case 4: return memset(bins[4], 0, 99); case 5: return pool; case 6: return bins[0];
            }
            return 0;
        }";
    for compiler in ["gcc", ARM_GCC] {
        let built = compile(compiler, "c", FLAGS, source);
        let found = discover(&built.elf, &pool("alloc=get:2")).unwrap();
        let (arguments, cookies) = (built.elf.arch.arguments, found.cookies("get"));
        assert_eq!((&found.allocators[..], &found.problems[..]), (&["pool"][..], &[][..]));
        assert!(cookies[0].role == Role::Allocate && !cookies[0].return_probe);
        assert!(cookies[1..].iter().all(|cookie| cookie.role == Role::Exit));
        assert!(cookies.iter().any(|cookie| cookie.pointer == Some(arguments[0])), "memset");
        let refill = built.elf.find_symbols(["refill"]).unwrap()["refill"];
        let in_refill =
            |it: &Probe| (refill.address..refill.address + refill.size).contains(&it.offset);
        assert!(found.probes.iter().any(in_refill), "{compiler}");
    }
}

#[test]
fn a_pool_without_branches_has_a_start_and_an_exit_apart() {
    for result in ["p", "memset(p, 0, n)"] {
        let source = format!(
            "void *memset(void *, int, long);
            void *get(char **pool, long n) {{ char *p = *pool; *pool += n; return {result}; }}"
        );
        for compiler in ["gcc", ARM_GCC] {
            let found = discover(&compile(compiler, "c", FLAGS, &source).elf, &pool("alloc=get:2"));
            assert_eq!(found.unwrap().roles("get"), [Role::Allocate, Role::Exit], "{compiler}");
        }
    }
}

#[test]
fn a_pool_with_an_exit_that_cannot_be_seen_is_left_alone() {
    for body in ["return backend(n);", "return elsewhere(n);"] {
        let source = format!(
            "void *(*backend)(long), *elsewhere(long), *bin;
            void *get(long n) {{ if (bin) return bin; {body} }}
            void put(void *p) {{ bin = p; }}"
        );
        let found = library(&source, &pool("alloc=get,free=put"));
        assert!(
            found.cookies("get").is_empty()
                && found.problems[0].to_string().starts_with("get is not traced")
        );
    }
}

#[test]
fn go_code_gets_no_probe() {
    let source = ".section .go.buildinfo; .byte 0
        .text; .globl main.get; .type main.get, @function; main.get: ret; .size main.get, 1";
    let built = compile("gcc", "assembler", "-shared -nostdlib", source);
    let found = discover(&built.elf, &pool("alloc=main.get")).unwrap();
    assert_eq!((built.elf.is_go, found.probes.len(), found.problems.len()), (true, 0, 1));
}

#[test]
fn a_bad_pool_says_what_is_wrong() {
    for (text, problem) in [
        ("pool_get", "not ROLE=FUNCTION:POSITION"),
        ("alloc=:1", "names no function"),
        ("alloc=get:0", "from 1 to 6"),
        ("alloc=get:7", "from 1 to 6"),
        ("alloc=Pool::get:2", "mangled name"),
        ("realloc=grow:2", "is none of"),
        ("realloc=grow:2:2", "two meanings"),
        ("alloc=get,free=get", "named twice"),
        ("free=put", "no function allocates"),
    ] {
        let error = text.parse::<Pool>().unwrap_err();
        assert!(error.contains(problem), "{text}: {error}");
    }
}

#[test]
fn a_programs_own_malloc_gets_no_return_probe_beside_a_known_allocator() {
    let own = pair("malloc", "free") + "void *grow(long n) { return 0; } int main() {}";
    let jemalloc = own.clone() + &pair("je_malloc", "je_free") + "void je_malloc_default() {}";
    for (compiler, flags, source) in
        [("gcc", "", &own), ("musl-gcc", "-static", &own), ("gcc", "", &jemalloc)]
    {
        let built = compile(compiler, "c", &format!("-O2 -fno-builtin {flags}"), source);
        let malloc = discover(&built.elf, &options(true)).unwrap().cookies("malloc");
        assert!(malloc.len() > 1, "{compiler}: {malloc:?}");
        assert!(
            malloc.iter().all(|it| it.may_switch && !it.return_probe),
            "{compiler}: {malloc:?}"
        );
    }
}

#[test]
fn a_malloc_with_an_exit_that_cannot_be_seen_is_refused() {
    let source = "void *(*backend)(long), *bin;
        void *malloc(long n) { return bin ? bin : backend(n); }
        void free(void *p) { bin = p; }";
    let found = library(source, &options(true));
    assert!(found.cookies("malloc").is_empty() && matches!(found.unseen[..], [Unseen::Refused(_)]));
}

#[test]
fn a_debug_file_cannot_put_a_probe_inside_a_function_or_ask_for_a_return_probe() {
    let source = pair("mi_malloc", "mi_free");
    let flags = format!("{FLAGS} -fvisibility=hidden");
    let stripped = compile("gcc", "c", &format!("{flags} -s"), &source);
    let with = |source: &str| {
        let debug_file = File::open(&compile("gcc", "c", &flags, source).path).ok();
        internals::discover(&stripped.elf, &options(true), || debug_file).unwrap()
    };
    let forged = with(&format!("{source} asm(\".set mi_calloc, mi_malloc + 1\");"));
    assert_eq!(forged.allocators, ["mimalloc"]);
    assert_eq!(format!("{forged:?}"), format!("{:?}", with(&source)));
    assert!(forged.probes.iter().all(|it| !it.cookie.return_probe));
}

#[test]
fn copies_of_jemallocs_fast_paths_are_counted() {
    let source = "void *bin;
        __attribute__((noipa)) void *je_malloc_default(long n) { return 0; }
        __attribute__((noipa)) void je_free_default(void *p) {}
        void *je_malloc(long n) { return bin ? bin : je_malloc_default(n); }
        void je_free(void *p) { if (bin) je_free_default(p); else bin = p; }
        void one(void) { if (!bin) bin = je_malloc_default(1); }
        void two(void) { bin = je_malloc_default(2); je_free_default(je_malloc_default(3)); }";
    for compiler in ["gcc", ARM_GCC] {
        let built = compile(compiler, "c", &format!("{FLAGS} -fvisibility=hidden"), source);
        let expected = [Unseen::InlinedMalloc(2), Unseen::InlinedFree(1)];
        assert_eq!(discover(&built.elf, &options(true)).unwrap().unseen, expected, "{compiler}");
    }
}
