//! For a runtime whose heap the census cannot look into: what that heap is called, and what can.

use crate::model::{Group, Runtime, Site, Snapshot};

/// The census's name for memory that no allocator or runtime of its own accounts for.
const ANONYMOUS: &str = "anonymous mappings";

/// Native memory that a runtime's objects own: parts of its allocating functions' names, what it is
/// to the programmer, and what frees it.
const NATIVE_HOLDERS: [(Runtime, &[&str], &str); 3] = [
    (
        Runtime::V8,
        &[
            "ArrayBufferAllocator",
            "BackingStore::",
            "ArrayBuffer::NewBackingStore",
            "node::Buffer::",
        ],
        "these are the contents of Buffers or ArrayBuffers that JavaScript still holds",
    ),
    (
        Runtime::Jvm,
        &["Java_java_util_zip_", "inflateInit", "deflateInit"],
        "these are zlib streams: an Inflater or Deflater keeps its own until end() or close()",
    ),
    (
        Runtime::Jvm,
        &["Unsafe_AllocateMemory", "Unsafe.allocateMemory", "DirectByteBuffer"],
        "these are direct buffers, which stay while Java holds their ByteBuffer",
    ),
];

/// "Ruby's own heap".
pub fn heap_name(runtime: Option<Runtime>) -> &'static str {
    match runtime {
        Some(Runtime::Python) => "Python's own heap",
        Some(Runtime::Perl) => "Perl's own heap",
        Some(Runtime::V8) => "V8's own heap",
        Some(Runtime::Go) => "Go's own heap",
        Some(Runtime::Jvm) => "the JVM's own heap",
        Some(Runtime::Ruby) => "Ruby's own heap",
        Some(Runtime::Php) => "PHP's own heap",
        Some(Runtime::Dotnet) => ".NET's own heap",
        None => "a runtime's own heap",
    }
}

/// What shows the objects in the target's runtime, without a restart where the runtime allows that.
pub fn profiler(snapshot: &Snapshot) -> String {
    // A server's master seldom grows, so among several processes the choice is the reader's.
    let pid = match &snapshot.target.processes[..] {
        [only] => only.pid.to_string(),
        _ => "PID".into(),
    };
    match snapshot.runtime() {
        Some(Runtime::Python) => format!("`memleak census -p {pid}`, tracemalloc or memray"),
        Some(Runtime::Perl) => format!("`memleak census -p {pid}` or Devel::MAT"),
        Some(Runtime::V8) => format!("`node inspect -p {pid}` and its takeHeapSnapshot()"),
        Some(Runtime::Go) => {
            "`go tool pprof http://HOST:PORT/debug/pprof/heap`, which the program \
                              serves if it imports net/http/pprof"
                .into()
        }
        Some(Runtime::Jvm) => format!("`jcmd {pid} GC.class_histogram`"),
        Some(Runtime::Ruby) => format!(
            "`rbtrace -p {pid} --heapdump` if the program loads rbtrace, or else have it run \
             `require \"objspace\"; ObjectSpace.dump_all`"
        ),
        Some(Runtime::Php) => format!("`reli inspector:memory -p {pid}`, from reli-prof"),
        Some(Runtime::Dotnet) => format!("`dotnet-gcdump collect -p {pid}`"),
        None => "its own profiler".into(),
    }
}

/// What to do about growth in the runtime's own heap.
pub fn next_step(snapshot: &Snapshot) -> String {
    let heap = heap_name(snapshot.runtime());
    format!("to see which objects fill {heap}, use {}", profiler(snapshot))
}

/// Whether the target has a runtime that the census does not count.
pub fn is_uncounted(snapshot: &Snapshot) -> bool {
    let mut heaps = snapshot.census.iter().flat_map(|census| &census.heaps);
    snapshot.runtime().is_some_and(|runtime| heaps.all(|heap| heap.name != runtime.name()))
}

/// Whether this group is where such a runtime's heap lies.
pub fn holds_the_heap(snapshot: &Snapshot, group: &Group) -> bool {
    let is_anonymous = group.type_name.as_deref().is_some_and(|name| name.starts_with(ANONYMOUS));
    group.is_mapping() && is_anonymous && is_uncounted(snapshot)
}

/// What a site's blocks are to the runtime's programmer, if it is a well-known kind.
pub fn native_holder(snapshot: &Snapshot, site: &Site) -> Option<String> {
    let functions = || {
        let frames = site.stack.iter().filter_map(|&index| snapshot.frames.get(index));
        frames.filter_map(|frame| frame.function.as_deref())
    };
    let (.., what) = NATIVE_HOLDERS.iter().find(|(runtime, signs, _)| {
        snapshot.runtime() == Some(*runtime)
            && functions().any(|function| signs.iter().any(|sign| function.contains(sign)))
    })?;
    Some(format!("{what}; to see the objects, use {}", profiler(snapshot)))
}
