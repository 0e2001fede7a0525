//! Tells from a stack on whose behalf memory was taken.

use crate::model::{Backing, Cause, Frame, Runtime, Site, Snapshot, ViewKind};

const C_LIBRARIES: [&str; 4] = ["libc.so", "libc-2.", "libpthread", "ld-musl-"];
const ALLOCATOR_LIBRARIES: [&str; 3] = ["libjemalloc", "libtcmalloc", "libmimalloc"];
/// The ways into an allocator, less any prefix of glibc's.
const ALLOCATOR_FUNCTIONS: [&str; 11] = [
    "malloc",
    "calloc",
    "realloc",
    "memalign",
    "posix_memalign",
    "aligned_alloc",
    "valloc",
    "pvalloc",
    "mallocx",
    "rallocx",
    "sysmalloc",
];
/// Allocators that are linked into the program.
const OTHER_ALLOCATOR_PREFIXES: &[&str] = &["je_", "_rjem_", "mi_", "_mi_", "tcmalloc::"];
const PERL_ARENA_BYTES: u64 = 4080;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requester {
    Allocator,
    Runtime,
    Program,
}

impl Requester {
    /// For a site of a region view. `runtime` is the one that the target is known to run.
    pub fn of(snapshot: &Snapshot, site: &Site, runtime: Option<Runtime>) -> Self {
        let frames = || frames(snapshot, site);
        let library = || frames().take_while(|&(_, file)| is_one_of(file, &C_LIBRARIES));
        // A stripped glibc jumps from malloc to functions that have no names.
        let nameless = library().filter(|(frame, _)| frame.function.is_none()).count() >= 2
            && library().skip(1).all(|(frame, _)| !name(frame).starts_with("pthread_"));
        if nameless || frames().any(is_allocator) {
            return Self::Allocator;
        }
        let caller = frames().nth(library().count());
        let in_runtime = caller.is_some_and(|(frame, file)| match runtime {
            Some(Runtime::Go) => !frames().any(|(frame, _)| name(frame).starts_with("syscall.")),
            // Compiled at run time, or interpreted by generated code.
            Some(Runtime::V8 | Runtime::Jvm | Runtime::Dotnet) if frame.module.is_none() => true,
            _ => Runtime::of_module(file).is_some(),
        });
        if in_runtime { Self::Runtime } else { Self::Program }
    }
}

/// Whether a site of a region view takes memory that an allocator or a runtime hands out to every
/// site. The call that finds no free block left is seldom the one whose blocks are piling up.
pub fn takes_fresh_memory(snapshot: &Snapshot, kind: ViewKind, site: &Site) -> bool {
    let memory = snapshot.memory.as_ref();
    let requester = || Requester::of(snapshot, site, memory.and_then(|memory| memory.runtime));
    match kind {
        ViewKind::Heap | ViewKind::Kernel => false,
        _ if site.backing == Some(Backing::File) => false,
        ViewKind::Mmap if requester() == Requester::Allocator => !maps_one_block(snapshot, site),
        ViewKind::Faults if requester() == Requester::Program => {
            let cause = memory.and_then(|memory| memory.growth?.cause);
            cause.is_some_and(|cause| !matches!(cause, Cause::Direct | Cause::Unexplained))
        }
        _ => requester() != Requester::Program,
    }
}

/// Whether a site of the heap view is where Perl takes another arena, for any site's values.
pub fn adds_an_arena(snapshot: &Snapshot, site: &Site) -> bool {
    let names: Vec<_> = frames(snapshot, site).take(3).map(|(frame, _)| name(frame)).collect();
    // Perl 5.32 does not export the function that adds an arena of heads.
    let is_nameless = names.starts_with(&["Perl_safesysmalloc", ""]);
    names.iter().any(|name| name.starts_with("Perl_more_"))
        || is_nameless && site.count.checked_mul(PERL_ARENA_BYTES) == Some(site.bytes)
}

/// The C library gives a large block a mapping of its own. Its arenas begin as reservations.
fn maps_one_block(snapshot: &Snapshot, site: &Site) -> bool {
    let mut sites = snapshot.mmap.iter().flat_map(|view| &view.sites);
    let reserves =
        |other: &Site| other.backing == Some(Backing::Reserved) && other.stack == site.stack;
    let other_allocator = |(frame, file): (&Frame, &str)| {
        is_one_of(file, &ALLOCATOR_LIBRARIES) || is_one_of(name(frame), OTHER_ALLOCATOR_PREFIXES)
    };
    !frames(snapshot, site).any(other_allocator) && !sites.any(reserves)
}

/// Whether a site of the heap view holds a runtime's objects. V8 and the JVM call malloc only for
/// what lies outside their heaps.
pub fn mallocs_for_runtime(snapshot: &Snapshot, site: &Site) -> bool {
    let mut callers = frames(snapshot, site).filter(|&(frame, file)| !is_allocator((frame, file)));
    let runtime = callers.next().and_then(|(_, file)| Runtime::of_module(file));
    matches!(runtime, Some(Runtime::Python | Runtime::Perl))
}

/// Each frame with the name of its file, innermost first.
fn frames<'a>(
    snapshot: &'a Snapshot,
    site: &'a Site,
) -> impl Iterator<Item = (&'a Frame, &'a str)> {
    site.stack.iter().filter_map(|&index| snapshot.frames.get(index)).map(|frame| {
        let module = frame.module.and_then(|index| snapshot.modules.get(index));
        (frame, module.and_then(|module| module.path.rsplit('/').next()).unwrap_or_default())
    })
}

fn is_allocator((frame, file): (&Frame, &str)) -> bool {
    let name = name(frame).trim_start_matches("__GI_").trim_start_matches("__libc_");
    ALLOCATOR_FUNCTIONS.contains(&name)
        || name.starts_with("operator new")
        || is_one_of(name, OTHER_ALLOCATOR_PREFIXES)
        || is_one_of(file, &ALLOCATOR_LIBRARIES)
}

fn name(frame: &Frame) -> &str {
    frame.function.as_deref().unwrap_or_default()
}

fn is_one_of(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}
