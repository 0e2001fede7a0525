use super::*;
use crate::model::{Census, Frame, Group, Module, Released, Runtime, ViewKind};

const MIB: u64 = 1 << 20;
const MALLOC: &[&str] = &["libc.so.6:mmap", "libc.so.6:", "libc.so.6:malloc", "api:parse"];

struct Case(Snapshot);

impl Case {
    fn grown(mebibytes: u64) -> Self {
        let start = Usage { anonymous_bytes: 50 * MIB, ..Usage::default() };
        let end = Usage { anonymous_bytes: (50 + mebibytes) * MIB, ..start };
        let memory = Some(Memory { start, end, ..Memory::default() });
        Self(Snapshot { memory, ..Snapshot::default() })
    }

    /// Frames are "file:function".
    fn site(mut self, view: ViewKind, mebibytes: u64, frames: &[&str]) -> Self {
        let mut site = Site { bytes: mebibytes * MIB, count: 1, ..Site::default() };
        for (file, function) in frames.iter().filter_map(|frame| frame.split_once(':')) {
            site.stack.push(self.0.frames.len());
            self.0.frames.push(Frame {
                function: (!function.is_empty()).then(|| function.into()),
                module: Some(self.0.modules.len()),
                ..Frame::default()
            });
            self.0.modules.push(Module { path: format!("/usr/{file}"), build_id: None });
        }
        let view = self.0.view_mut(view).get_or_insert(View { exact: true, ..View::default() });
        view.bytes += site.bytes;
        view.sites.push(site);
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Memory, &mut Option<View>)) -> Self {
        change(self.0.memory.as_mut().unwrap(), &mut self.0.heap);
        self
    }

    #[track_caller]
    fn is(mut self, cause: Option<Cause>, words: &str) -> Growth {
        explain(&mut self.0);
        let Memory { growth: Some(growth), explanation: Some(text), .. } = self.0.memory.unwrap()
        else {
            panic!("no explanation");
        };
        assert_eq!(growth.cause, cause, "{text}");
        assert!(text.contains(words), "{text}");
        let sum: u64 = parts(&growth).map(|(_, bytes)| bytes).sum();
        assert_eq!(sum, growth.anonymous_bytes.max(0) as u64);
        growth
    }
}

#[test]
fn tiny_leaked_blocks_are_live_heap_though_most_of_the_growth_is_their_overhead() {
    Case::grown(32)
        .site(ViewKind::Heap, 8, &["api:parse"])
        .with(|_, heap| heap.as_mut().unwrap().sites[0].count = MIB)
        .is(Some(Cause::LiveHeap), "grew by 32.0 MiB: 8.0 MiB is live heap, 24.0 MiB is the");
}

#[test]
fn retention_is_shown_by_the_heaps_peak_or_by_the_allocators_mappings() {
    let case = || Case::grown(100).site(ViewKind::Heap, 1, &["api:parse"]);
    case().is(Some(Cause::Unexplained), "try --mode all");
    case().site(ViewKind::Brk, 100, MALLOC).is(Some(Cause::Retained), "retention, not a leak");
    case()
        .with(|_, heap| heap.as_mut().unwrap().sites[0].peak_bytes = Some(99 * MIB))
        .is(Some(Cause::Retained), "retention, not a leak");
}

#[test]
fn what_the_census_sees_an_interpreter_gain_is_explained_without_a_site() {
    let mut case = Case::grown(10).with(|memory, _| memory.runtime = Some(Runtime::Python));
    let mut group = Group { heap: "python".into(), ..Group::default() };
    (group.judgement.verdict, group.judgement.net_bytes) = (Verdict::Growing, Some(9 << 20));
    case.0.census = Some(Census { groups: vec![group], ..Census::default() });
    case.is(Some(Cause::Runtime), "9.0 MiB is in Python's own heap");
}

#[test]
fn a_rough_estimate_neither_blames_nor_clears_the_heap() {
    let case = |estimate, verdict| {
        Case::grown(100).site(ViewKind::Heap, estimate, &["api:parse"]).with(|_, heap| {
            let site = &mut heap.as_mut().unwrap().sites[0];
            (site.bytes_low, site.bytes_high) = (Some(MIB), Some(100 * MIB));
            site.judgement.verdict = verdict;
        })
    };
    let words = "too few heap calls were seen";
    case(90, Verdict::Stable).is(Some(Cause::Unexplained), words);
    case(2, Verdict::Stable).site(ViewKind::Brk, 100, MALLOC).is(Some(Cause::Allocator), words);
    case(90, Verdict::Growing).is(Some(Cause::LiveHeap), "90.0 MiB is live heap");
}

#[test]
fn mappings_are_told_apart_by_who_made_them() {
    let case = |frames| Case::grown(10).site(ViewKind::Mmap, 20, frames);
    case(MALLOC).is(Some(Cause::Allocator), "try --mode heap");
    case(&["libc.so.6:mmap", "libjemalloc.so.2:", "api:f"]).is(Some(Cause::Allocator), "allocator");
    case(&["libc.so.6:mmap", "api:pool_malloc"]).is(Some(Cause::Direct), "10.0 MiB is in direct");
    case(&["libc.so.6:mmap", "python3.13:_PyObject_Malloc"])
        .with(|memory, _| memory.runtime = Some(Runtime::Python))
        .is(Some(Cause::Runtime), "Python's own heap; to see which objects, use `memleak census");
}

#[test]
fn an_extensions_blocks_are_not_the_interpreters() {
    let case = |caller| {
        Case::grown(10)
            .site(ViewKind::Heap, 10, &[caller, "perl:Perl_pp_entersub"])
            .with(|memory, _| memory.runtime = Some(Runtime::Perl))
    };
    case("perl:Perl_safesysmalloc").is(Some(Cause::Runtime), "Devel::MAT");
    case("XS.so:decode").is(Some(Cause::LiveHeap), "live heap");
}

#[test]
fn views_are_set_against_the_kernel_with_older_memory_set_aside() {
    let released =
        Released { mmap_bytes: Some(MIB), brk_bytes: Some(0), faults_bytes: Some(2 * MIB) };
    let growth = Case::grown(10)
        .site(ViewKind::Faults, 12, &["api:fill"])
        .site(ViewKind::Mmap, 1, MALLOC)
        .site(ViewKind::Brk, 2, MALLOC)
        .with(|memory, _| memory.released = released)
        .is(Some(Cause::Unexplained), "the faults view shows who touched it");
    assert_eq!((growth.touched_bytes, growth.mapped_bytes), (Some(10 << 20), Some(2 << 20)));
}

#[test]
fn memory_that_did_not_grow_is_no_clean_bill_of_health() {
    Case::grown(0).is(None, "Anonymous memory did not grow.");
    Case::grown(0).site(ViewKind::Heap, 5, &["api:f"]).is(None, "live heap gained 5.0 MiB");
    Case::grown(0)
        .with(|memory, _| memory.end.shared_bytes = 9 * MIB)
        .is(None, "shared memory grew by 9.0 MiB (try --mode faults)");
    Case::grown(0).with(|memory, _| memory.start.swap_bytes = MIB).is(None, "fell by 1.0 MiB");
}
