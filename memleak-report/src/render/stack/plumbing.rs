//! Which frames belong to the language's runtime, and say nothing about the program.

use crate::model::Frame;
use crate::names::is_runtime_library;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Program,
    /// Part of a standard container or routine, whose caller says more.
    Library,
    /// One of an interpreter's C functions, which its source frames stand for.
    Interpreter,
    /// Passes a request on to the allocator.
    Allocator,
    /// Starts the program or a thread: this frame and all outside it are the same everywhere.
    Entry,
}

/// A name that ends in `*` is a prefix.
const ALLOCATOR: &[&str] = &[
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "__libc_reallocarray",
    "posix_memalign",
    "aligned_alloc",
    "memalign",
    "valloc",
    "pvalloc",
    // C++
    "operator new*",
    "__gnu_cxx::new_allocator*",
    "__gnu_cxx::__alloc_traits*",
    "std::__new_allocator*",
    "std::allocator*",
    "std::__allocate*",
    "std::__libcpp_allocate*",
    "std::__libcpp_operator_new*",
    "std::_Vector_base*",
    // Rust
    "__rust_alloc*",
    "__rust_realloc",
    "__rdl_*",
    "__rg_*",
    "alloc::alloc::*",
    "alloc::raw_vec::*",
    "std::sys::alloc::*",
    "std::sys::pal::unix::alloc::*",
    "std::sys::unix::alloc::*",
    "std::alloc::*",
    "hashbrown::raw::alloc::*",
    // The kernel
    "__kmalloc*",
    "kmalloc*",
    "kzalloc*",
    "kmem_cache_alloc*",
    "__kmem_cache_alloc*",
];

/// Rust names a method after the type that implements it, so allocators are known by their trait.
const ALLOCATOR_TRAITS: &[&str] = &["::GlobalAlloc>", "::GlobalAlloc for ", "alloc::Allocator>"];

const ENTRY: &[&str] = &[
    "_start",
    "__libc_start_main*",
    "__libc_start_call_main",
    "libc_start_main_stage2",
    "start_thread",
    "std::rt::lang_start*",
    "std::sys::backtrace::__rust_begin_short_backtrace*",
    "std::sys_common::backtrace::__rust_begin_short_backtrace*",
];

const LIBRARY: &[&str] = &["std::*", "__gnu_cxx::*", "execute_native_thread_routine"];

/// In C++, these namespaces are the program's own.
const RUST_LIBRARY: &[&str] =
    &["alloc::*", "core::*", "hashbrown::*", "T as alloc::*", "str as alloc::*", "fn() *"];

/// Programs' own names for malloc, where the program is widespread.
const WRAPPERS: &[&str] = &[
    "xmalloc",
    "xcalloc",
    "xrealloc",
    "xstrdup",
    "zmalloc*",
    "zcalloc*",
    "zrealloc*",
    "ztrymalloc*",
    "ztrycalloc*",
    "ztryrealloc*",
    "g_malloc*",
    "g_realloc*",
    "CRYPTO_malloc",
    "CRYPTO_zalloc",
    "CRYPTO_realloc",
    "ngx_alloc",
    "ngx_calloc",
    "ngx_memalign",
    "PyMem_*",
    "_PyMem_*",
    "PyObject_Malloc",
    "_PyObject_Malloc",
    "Perl_safesys*",
];

/// Templates and generics are compiled into the program, and are known by their source.
const LIBRARY_SOURCES: [&str; 3] = ["/include/c++/", "/rustc/", "/rust/deps/"];

impl FrameKind {
    /// `name` is the frame's short name.
    pub fn of(frame: &Frame, name: &str, module: &str) -> Self {
        if frame.interpreter.is_some() {
            return Self::Program;
        }
        let path = normalised(name);
        let has_parameters =
            |full: &str| [")", " const", "]"].iter().any(|end| full.ends_with(end));
        let is_cpp = frame.function.as_deref().is_some_and(has_parameters);
        let file = frame.file.as_deref().unwrap_or_default();
        let listed = |names: &[&str]| {
            names.iter().any(|name| match name.strip_suffix('*') {
                Some(prefix) => path.starts_with(prefix),
                None => path == *name,
            })
        };
        if listed(ALLOCATOR) || ALLOCATOR_TRAITS.iter().any(|name| path.contains(name)) {
            Self::Allocator
        } else if listed(ENTRY) {
            Self::Entry
        } else if listed(LIBRARY)
            || !is_cpp && listed(RUST_LIBRARY)
            || listed(WRAPPERS)
            || is_runtime_library(module)
            || LIBRARY_SOURCES.iter().any(|directory| file.contains(directory))
        {
            Self::Library
        } else {
            Self::Program
        }
    }
}

/// Without the marks that differ between Rust's compilers.
fn normalised(name: &str) -> &str {
    let name = name.trim_start_matches('<');
    name.strip_prefix("__rustc::").unwrap_or(name)
}
