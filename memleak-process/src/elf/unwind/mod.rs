//! Compiles a file's unwind data into the rows that the probes search.

mod eh_frame;
mod infer;
mod stubs;
mod translate;

use std::ops::Range;

use anyhow::{Result, ensure};
use eh_frame::{Entry, Section};
use memleak_common::unwind::{Kind, Row, Rule};
use translate::Translator;

use super::code::Code;
use super::file::Elf;

const MAX_ROWS: usize = 3 << 20;
/// musl's shared library exports the first, and a static program has the second.
const MUSL_SIGNS: &[&str] = &["_dl_debug_addr", "__init_tp"];

/// Its start-up code alone is longer.
const MIN_MUSL_BYTES: u64 = 512;
pub const MISSING: Rule = Rule::bare(Kind::Missing);

/// A rule for code that has no unwind data of its own.
struct Span {
    code: Range<u64>,
    rule: Rule,
}

pub fn rows(elf: &Elf) -> Result<Vec<Row>> {
    let section = Section::read(elf)?;
    let entries = section.entries(elf);
    let mut spans = fill(elf, &gaps(elf, &entries.list)).into_iter().peekable();

    let mut table = Table(vec![Row { start: 0, rule: MISSING }]);
    let translator = Translator::new(elf.arch, &entries);
    let mut context = gimli::UnwindContext::new_in();
    for entry in &entries.list {
        while let Some(span) = spans.next_if(|span| span.code.start < entry.code.start.into()) {
            table.add_span(span);
        }
        translator.run(entry, &mut context, |start, rule| table.add(start, rule));
        table.add(entry.code.end, MISSING);
    }
    spans.for_each(|span| table.add_span(span));
    ensure!(table.0.len() <= MAX_ROWS, "its unwind table has over {MAX_ROWS} rows");
    Ok(table.0)
}

/// Bytes of code.
pub struct Coverage {
    pub missing: u64,
    pub total: u64,
}

pub fn coverage(elf: &Elf) -> Result<Coverage> {
    let segments = || elf.code_segments().fold(0, |sum, it| it.size.saturating_add(sum));
    let total = elf.code_size.unwrap_or_else(segments);
    let rows = rows(elf)?;
    let spans = rows.array_windows().filter(|[row, _]| row.rule != MISSING);
    let covered = spans.map(|[row, next]| u64::from(next.start - row.start)).sum();
    Ok(Coverage { missing: total.saturating_sub(covered), total })
}

/// The extents of the functions that have unwind data, sorted and disjoint.
pub fn functions(elf: &Elf) -> Vec<Range<u32>> {
    let section = Section::read(elf).unwrap_or_default();
    section.entries(elf).list.into_iter().map(|entry| entry.code).collect()
}

/// What can be said of the code in `gaps`, sorted and disjoint.
fn fill(elf: &Elf, gaps: &[Range<u64>]) -> Vec<Span> {
    let code = Code::new(elf);
    let mut spans = stubs::find(&code, gaps);
    if elf.arch.call_pushes != 0 && contains_musl(elf, gaps) {
        let apart = |inferred: &Span| {
            let Range { start, end } = inferred.code;
            spans.iter().all(|span| end <= span.code.start || span.code.end <= start)
        };
        let inferred: Vec<_> = infer::spans(&code, gaps).into_iter().filter(apart).collect();
        spans.extend(inferred);
    }
    spans.sort_by_key(|span| span.code.start);
    spans.dedup_by(|next, kept| next.code.start < kept.code.end);
    spans
}

/// The rows that inference alone gives for `code`, to be compared with a compiler's.
pub fn inferred_rows(elf: &Elf, code: Range<u64>) -> Vec<Row> {
    let mut table = Table(vec![Row { start: 0, rule: MISSING }]);
    infer::spans(&Code::new(elf), &[code]).into_iter().for_each(|span| table.add_span(span));
    table.0
}

/// Other code without unwind data may be assembly or a JIT's stubs, which keep no conventions.
fn contains_musl(elf: &Elf, gaps: &[Range<u64>]) -> bool {
    !elf.has_interpreter
        && gaps.iter().any(|gap| gap.end - gap.start >= MIN_MUSL_BYTES)
        && elf.find_symbols(MUSL_SIGNS.iter().copied()).is_ok_and(|found| !found.is_empty())
}

/// The executable addresses that no entry covers, and that a row can name.
pub fn gaps(elf: &Elf, entries: &[Entry]) -> Vec<Range<u64>> {
    let mut segments: Vec<_> = elf.code_segments().collect();
    segments.sort_by_key(|segment| segment.address);
    let mut covered = entries.iter().map(|entry| &entry.code).peekable();
    let (mut gaps, mut reached) = (Vec::new(), 0);
    for segment in segments {
        reached = segment.address.max(reached);
        let end = (segment.address + segment.size).min(u32::MAX.into());
        while let Some(code) = covered.next_if(|code| u64::from(code.start) < end) {
            gaps.push(reached..code.start.into());
            reached = reached.max(code.end.into());
        }
        gaps.push(reached..end);
        reached = reached.max(end);
    }
    gaps.retain(|gap| !gap.is_empty());
    gaps
}

/// Rows in the making, which are added in the order of their addresses.
struct Table(Vec<Row>);

impl Table {
    fn add(&mut self, start: u32, rule: Rule) {
        if self.0.len() > MAX_ROWS {
            return;
        }
        self.0.pop_if(|last| last.start == start);
        if self.0.last().is_none_or(|last| last.rule != rule) {
            self.0.push(Row { start, rule });
        }
    }

    fn add_span(&mut self, span: Span) {
        self.add(span.code.start as u32, span.rule);
        self.add(span.code.end as u32, MISSING);
    }
}
