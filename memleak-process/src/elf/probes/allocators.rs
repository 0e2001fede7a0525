//! The allocators that memleak knows, and the arguments of their functions.

use memleak_common::cookie::{Role, Yields};

pub struct Allocator {
    pub name: &'static str,
    /// It is present under one of these if `functions` has a `malloc` and a way to free there.
    pub prefixes: &'static [&'static str],
    pub functions: &'static [Family],
    /// With one of these symbols in the file, the unprefixed `malloc` there is this allocator's.
    pub signs: &'static [&'static str],
    /// So it is if one of these is another name for that `malloc`.
    pub aliases: &'static [&'static str],
    /// What it then has without a prefix, besides [`STANDARD`] and [`OPERATORS`].
    pub unprefixed: &'static [Family],
    /// Part of one of its messages, which a stripped program still contains.
    pub message: Option<&'static str>,
    /// The word before a block is a glibc chunk header.
    pub chunk_header: bool,
}

/// Those that replace the C library's come first.
pub const ALLOCATORS: &[Allocator] = &[
    Allocator {
        name: "jemalloc",
        prefixes: &["je_", "_rjem_"],
        functions: &[STANDARD, JEMALLOC],
        signs: &["mallctl", "mallocx", "je_malloc_default"],
        unprefixed: &[JEMALLOC],
        message: Some("<jemalloc>: "),
        ..UNKNOWN
    },
    // The one in gperftools.
    Allocator {
        name: "tcmalloc",
        prefixes: &["tc_"],
        functions: &[STANDARD, TCMALLOC],
        message: Some("Tcmalloc page size"),
        ..UNKNOWN
    },
    // Google's.
    Allocator {
        name: "tcmalloc",
        signs: &["MallocExtension_Internal_GetNumericProperty"],
        aliases: &["TCMallocInternalMalloc"],
        unprefixed: &[BSD, GOOGLE_TCMALLOC],
        ..UNKNOWN
    },
    Allocator {
        name: "mimalloc",
        prefixes: &["mi_"],
        functions: &[STANDARD, BSD, STRINGS, MIMALLOC],
        unprefixed: &[BSD, STRINGS],
        message: Some("mimalloc: "),
        ..UNKNOWN
    },
    Allocator {
        name: "tbbmalloc",
        prefixes: &["scalable_"],
        functions: &[STANDARD, TBB],
        ..UNKNOWN
    },
    // Their `reallocarray` goes to whichever `realloc` the process uses, so it gets no probe.
    Allocator {
        name: "glibc",
        signs: &["_int_malloc", "__libc_mallinfo"],
        chunk_header: true,
        ..UNKNOWN
    },
    // A static program may bring its own `malloc`, so the rest of musl is no sign there.
    Allocator {
        name: "musl",
        signs: &["_dl_debug_addr", "__bin_chunk"],
        aliases: &["default_malloc"],
        ..UNKNOWN
    },
];

/// Any other that defines the standard functions, with the user's prefix or none.
pub const UNKNOWN: Allocator = Allocator {
    name: "malloc",
    prefixes: &[],
    functions: &[STANDARD, JEMALLOC],
    signs: &[],
    aliases: &[],
    unprefixed: &[],
    message: None,
    chunk_header: false,
};

/// What a function does, and which of its arguments, counted from 0, mean what.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    pub role: Role,
    pub yields: Yields,
    pub size: Option<u8>,
    pub count: Option<u8>,
    pub pointer: Option<u8>,
    /// It may throw or switch stacks, which a return probe does not survive.
    pub throws: bool,
}

/// A function without arguments of interest.
pub const fn hook(role: Role) -> Signature {
    Signature {
        role,
        yields: Yields::Pointer,
        size: None,
        count: None,
        pointer: None,
        throws: false,
    }
}

pub const fn allocates(size: u8) -> Signature {
    Signature { size: Some(size), ..hook(Role::Allocate) }
}

pub const fn resizes(pointer: u8, size: u8) -> Signature {
    Signature { pointer: Some(pointer), ..allocates(size) }
}

pub const fn frees(pointer: u8) -> Signature {
    Signature { pointer: Some(pointer), ..hook(Role::Free) }
}

const fn copies_string() -> Signature {
    hook(Role::Allocate).yielding(Yields::String)
}

impl Signature {
    pub const fn times(self, count: u8) -> Self {
        Self { count: Some(count), ..self }
    }

    pub const fn throwing(self) -> Self {
        Self { throws: true, ..self }
    }

    const fn sized(self, size: u8) -> Self {
        Self { size: Some(size), ..self }
    }

    const fn yielding(self, yields: Yields) -> Self {
        Self { yields, ..self }
    }
}

/// Signatures, each with the names that have it, separated by spaces.
pub type Family = &'static [(Signature, &'static str)];

pub fn members(family: Family) -> impl Iterator<Item = (&'static str, Signature)> {
    family
        .iter()
        .flat_map(|&(signature, names)| names.split(' ').map(move |name| (name, signature)))
}

pub const STANDARD: Family = &[
    (allocates(0), "malloc valloc pvalloc"),
    (allocates(1).times(0), "calloc"),
    (allocates(1), "aligned_alloc memalign"),
    (resizes(0, 1), "realloc"),
    (resizes(0, 2).yielding(Yields::Status), "posix_memalign"),
    (frees(0), "free"),
    (frees(0).sized(1), "free_sized"),
    (frees(0).sized(2), "free_aligned_sized"),
];

/// C++'s `new` and `delete`. Even the `nothrow` forms run a handler that throws, and an allocator
/// written in C does not catch it.
pub const OPERATORS: Family = &[
    (allocates(0).throwing(), "_Znwm _Znam _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t"),
    (allocates(0).throwing(), "_ZnwmSt11align_val_t _ZnwmSt11align_val_tRKSt9nothrow_t"),
    (allocates(0).throwing(), "_ZnamSt11align_val_t _ZnamSt11align_val_tRKSt9nothrow_t"),
    (frees(0), "_ZdlPv _ZdaPv _ZdlPvRKSt9nothrow_t _ZdaPvRKSt9nothrow_t"),
    (frees(0), "_ZdlPvSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t"),
    (frees(0), "_ZdaPvSt11align_val_t _ZdaPvSt11align_val_tRKSt9nothrow_t"),
    (frees(0).sized(1), "_ZdlPvm _ZdaPvm _ZdlPvmSt11align_val_t _ZdaPvmSt11align_val_t"),
];

const BSD: Family =
    &[(resizes(0, 1), "reallocf"), (resizes(0, 2).times(1), "reallocarray"), (frees(0), "cfree")];

const JEMALLOC: Family = &[
    (allocates(0), "mallocx"),
    (resizes(0, 1), "rallocx"),
    (resizes(0, 1).yielding(Yields::UsableSize), "xallocx"),
    (frees(0), "dallocx"),
    (frees(0).sized(1), "sdallocx"),
    // Redis adds these to its copy.
    (allocates(0), "malloc_with_usize"),
    (allocates(1).times(0), "calloc_with_usize"),
    (resizes(0, 1), "realloc_with_usize"),
    (frees(0), "free_with_usize"),
];

/// A file with this symbol is Redis or Valkey, which allocate through [`REDIS_WRAPPERS`].
pub const REDIS_SIGN: &str = "zmalloc_used_memory";

pub const REDIS_WRAPPERS: Family = &[
    (allocates(0), "zmalloc valkey_malloc zmalloc_usable ztrymalloc ztrymalloc_usable"),
    (allocates(0), "zcalloc valkey_calloc zcalloc_usable ztrycalloc ztrycalloc_usable"),
    (allocates(0), "zmalloc_with_flags zmalloc_no_tcache"),
    (allocates(1).times(0), "zcalloc_num RM_TryCalloc VM_TryCalloc"),
    (resizes(0, 1), "zrealloc valkey_realloc zrealloc_usable ztryrealloc ztryrealloc_usable"),
    (resizes(0, 1), "zrealloc_with_flags RM_TryRealloc VM_TryRealloc"),
    (frees(0), "zfree valkey_free zfree_usable"),
    (frees(0).sized(1), "zfree_with_size"),
];

const STRINGS: Family = &[(copies_string(), "strdup strndup")];

/// The size-returning forms of `new` return the block first, where the others return it.
const GOOGLE_TCMALLOC: Family = &[
    (frees(0).sized(1), "sdallocx"),
    (
        allocates(0).throwing(),
        "__size_returning_new __size_returning_new_hot_cold \
         __size_returning_new_aligned __size_returning_new_aligned_hot_cold \
         tcmalloc_size_returning_operator_new \
         tcmalloc_size_returning_operator_new_nothrow \
         tcmalloc_size_returning_operator_new_hot_cold \
         tcmalloc_size_returning_operator_new_hot_cold_nothrow \
         tcmalloc_size_returning_operator_new_aligned \
         tcmalloc_size_returning_operator_new_aligned_nothrow \
         tcmalloc_size_returning_operator_new_aligned_hot_cold \
         tcmalloc_size_returning_operator_new_aligned_hot_cold_nothrow \
         _Znwm12__hot_cold_t _ZnwmRKSt9nothrow_t12__hot_cold_t \
         _Znam12__hot_cold_t _ZnamRKSt9nothrow_t12__hot_cold_t \
         _ZnwmSt11align_val_t12__hot_cold_t _ZnwmSt11align_val_tRKSt9nothrow_t12__hot_cold_t \
         _ZnamSt11align_val_t12__hot_cold_t _ZnamSt11align_val_tRKSt9nothrow_t12__hot_cold_t",
    ),
];

const TCMALLOC: Family = &[
    (allocates(0), "malloc_skip_new_handler"),
    (allocates(0).throwing(), "new new_nothrow new_aligned new_aligned_nothrow"),
    (
        allocates(0).throwing(),
        "newarray newarray_nothrow newarray_aligned newarray_aligned_nothrow",
    ),
    (frees(0), "cfree delete delete_nothrow delete_aligned delete_aligned_nothrow"),
    (frees(0), "deletearray deletearray_nothrow deletearray_aligned deletearray_aligned_nothrow"),
    (frees(0).sized(1), "delete_sized delete_sized_aligned"),
    (frees(0).sized(1), "deletearray_sized deletearray_sized_aligned"),
];

const MIMALLOC: Family = &[
    (allocates(0), "malloc_small malloc_aligned malloc_aligned_at"),
    (allocates(0), "zalloc zalloc_small zalloc_aligned zalloc_aligned_at"),
    (allocates(1).times(0), "mallocn calloc_aligned calloc_aligned_at"),
    (resizes(0, 1), "realloc_aligned realloc_aligned_at"),
    (resizes(0, 1), "rezalloc rezalloc_aligned rezalloc_aligned_at"),
    (resizes(0, 2).times(1), "reallocn recalloc recalloc_aligned recalloc_aligned_at"),
    (resizes(0, 2).times(1), "aligned_recalloc aligned_offset_recalloc"),
    (allocates(0), "umalloc umalloc_small umalloc_aligned uzalloc uzalloc_small uzalloc_aligned"),
    (allocates(1).times(0), "ucalloc"),
    (resizes(0, 1), "urealloc"),
    (copies_string(), "mbsdup heap_strdup heap_strndup"),
    (allocates(1), "theap_malloc theap_malloc_small theap_malloc_aligned"),
    (allocates(1), "theap_zalloc theap_zalloc_small theap_zalloc_aligned"),
    (allocates(2).times(1), "theap_calloc"),
    (resizes(1, 2), "theap_realloc theap_rezalloc"),
    (allocates(1), "heap_malloc heap_malloc_small heap_malloc_aligned heap_malloc_aligned_at"),
    (allocates(1), "heap_zalloc heap_zalloc_small heap_zalloc_aligned heap_zalloc_aligned_at"),
    (allocates(2).times(1), "heap_mallocn heap_calloc heap_calloc_aligned heap_calloc_aligned_at"),
    (resizes(1, 2), "heap_realloc heap_reallocf heap_realloc_aligned heap_realloc_aligned_at"),
    (resizes(1, 2), "heap_rezalloc heap_rezalloc_aligned heap_rezalloc_aligned_at"),
    (resizes(1, 3).times(2), "heap_reallocn heap_recalloc"),
    (resizes(1, 3).times(2), "heap_recalloc_aligned heap_recalloc_aligned_at"),
    (allocates(0).throwing(), "new new_nothrow new_aligned new_aligned_nothrow"),
    (allocates(1).times(0).throwing(), "new_n"),
    (allocates(1).throwing(), "heap_alloc_new"),
    (allocates(2).times(1).throwing(), "heap_alloc_new_n"),
    (resizes(0, 1).throwing(), "new_realloc"),
    (resizes(0, 2).times(1).throwing(), "new_reallocn"),
    (frees(0), "free_aligned free_small free_small_nonnull ufree"),
    (frees(0).sized(1), "free_size free_size_aligned"),
];

const TBB: Family = &[
    (allocates(0), "aligned_malloc"),
    (resizes(0, 1), "aligned_realloc"),
    (frees(0), "aligned_free"),
];
