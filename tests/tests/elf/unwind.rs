//! Unwind tables.

use std::ops::Range;

use memleak_common::unwind::{Kind, Row, Rule};
use memleak_process::elf::internals::{
    Code, Elf, Flow, MISSING, functions, gaps, inferred_rows, rows,
};

use crate::fixture::{self, ARM_GCC, ARM_GLIBC, GLIBC, LIBRARIES, MUSL, compile, open};

fn rule_at(rows: &[Row], address: u64) -> Rule {
    rows[rows.partition_point(|row| u64::from(row.start) <= address) - 1].rule
}

fn count(rows: &[Row], kind: Kind) -> usize {
    rows.iter().filter(|row| row.rule.is(kind)).count()
}

/// The rule in one line of `readelf -wF`, whose columns are named in `heading`.
fn rule_of_line(heading: &[&str], line: &[&str]) -> Option<Rule> {
    let column = |names: [&str; 2]| match heading.iter().position(|it| names.contains(it)) {
        None => Some(0),
        Some(index) if line[index] == "u" => Some(0),
        Some(index) => Some(line[index].strip_prefix('c')?.parse::<i16>().ok()? / 8),
    };
    let (register, offset) = line[1].split_once('+')?;
    let kind = match register {
        "rsp" | "sp" => Kind::Sp,
        "rbp" | "x29" => Kind::Fp,
        _ => return None,
    };
    Rule::new(kind, offset.parse().ok()?, column(["rbp", "x29"])?, column(["ra", "ra"])?)
}

#[test]
fn rows_agree_with_readelf() {
    for path in [GLIBC, ARM_GLIBC] {
        let rows = rows(&open(path)).unwrap();
        assert!(rows.is_sorted_by(|a, b| a.start < b.start && a.rule != b.rule));
        let text =
            fixture::output("readelf", &["--debug-dump=frames-interp,no-follow-links", path], "");
        let (mut heading, mut end, mut compared) = (Vec::new(), 0, 0);
        for line in text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()) {
            match line[..] {
                ["LOC", ..] => heading = line,
                [_, _, _, "CIE", ..] => end = 0,
                [_, _, _, "FDE", .., range] => {
                    end = u64::from_str_radix(range.split_once("..").unwrap().1, 16).unwrap();
                }
                [start, ..] if start.len() == 16 && line.len() == heading.len() => {
                    let start = u64::from_str_radix(start, 16).unwrap();
                    let ours = rule_at(&rows, start);
                    if let Some(theirs) = rule_of_line(&heading, &line)
                        && start < end
                        && !ours.is(Kind::End)
                    {
                        assert_eq!(ours, theirs, "{path} at {start:#x}");
                        compared += 1;
                    }
                }
                _ => {}
            }
        }
        assert!(compared > 8000, "{path}: {compared}");
    }
}

#[test]
fn glibc_has_a_signal_trampoline_a_plt_and_thread_starts() {
    let rows = rows(&open(GLIBC)).unwrap();
    assert_eq!((count(&rows, Kind::Signal), count(&rows, Kind::Plt)), (1, 1));
    assert!(count(&rows, Kind::End) >= 2);
}

#[test]
fn a_file_without_section_headers_has_the_same_rows() {
    for path in [GLIBC, ARM_GLIBC] {
        assert!(rows(&fixture::without_sections(path)).unwrap() == rows(&open(path)).unwrap());
    }
}

#[test]
fn a_static_program_needs_no_header_for_its_unwind_data() {
    let program = compile("gcc", "c", "-O2 -static -Wl,--no-eh-frame-hdr", "int main() {}");
    assert!(program.elf.eh_frame_header.is_none());
    let rows = rows(&program.elf).unwrap();
    assert_eq!(Some(rule_at(&rows, program.address("main"))), Rule::new(Kind::Sp, 8, 0, -1));
    assert!(rule_at(&rows, program.elf.entry + 16).is(Kind::End));
}

#[test]
fn a_realigned_frame_is_found_through_its_saved_stack_pointer() {
    let source = "void use(void *, void *);
        void realign(int n) { _Alignas(64) char a[64]; use(a, __builtin_alloca(n)); }";
    let library = compile("gcc", "c", "-O2 -shared -fPIC", source);
    let code = Code::new(&library.elf);
    let call = code.from(library.address("realign")).find(|it| matches!(it.flow, Flow::Call(_)));
    let rule = rule_at(&rows(&library.elf).unwrap(), call.unwrap().address);
    assert_eq!(Some(rule), Rule::new(Kind::FpDeref, -8, 0, -1));
}

#[test]
fn signed_return_addresses_do_not_hide_the_rules() {
    let source = "void use(void); void signs(void) { use(); use(); }";
    let library = compile(ARM_GCC, "c", "-O2 -shared -mbranch-protection=standard", source);
    let rule = rule_at(&rows(&library.elf).unwrap(), library.address("signs") + 12);
    assert_eq!(Some(rule), Rule::new(Kind::Sp, 16, -2, -1));
}

#[test]
fn a_trampoline_without_unwind_data_is_known_by_its_code() {
    let source = "nop; .globl restorer; restorer: mov x8, #139; svc 0; .fill 4, 4, 0";
    let library = compile(ARM_GCC, "assembler", "-shared -nostdlib", source);
    let rows = rows(&library.elf).unwrap();
    let restorer = library.address("restorer");
    assert!([restorer - 1, restorer + 4].iter().all(|&at| rule_at(&rows, at).is(Kind::Signal)));
    assert!(rule_at(&rows, restorer + 8).is(Kind::Missing));
}

#[test]
fn code_without_unwind_data_is_missing_even_at_a_librarys_entry() {
    let flags = "-O2 -shared -fPIC -fno-asynchronous-unwind-tables -Wl,-e,bare";
    let library = compile("gcc", "c", flags, "void use(void); int bare() { use(); return 1; }");
    let rows = rows(&library.elf).unwrap();
    assert!((0..12).all(|skip| rule_at(&rows, library.elf.entry + skip).is(Kind::Missing)));
}

#[test]
fn the_vdso_has_rows() {
    let vdso =
        memleak_process::elf::Binary::open(memleak_process::procfs::code::vdso().unwrap()).unwrap();
    assert!(count(&vdso.unwind_rows().unwrap(), Kind::Sp) > 0);
}

/// The address of each call in the stretches of code.
fn calls(elf: &Elf, stretches: impl IntoIterator<Item = Range<u64>>) -> Vec<u64> {
    let code = Code::new(elf);
    let all = stretches
        .into_iter()
        .flat_map(|it| code.from(it.start).take_while(move |i| i.end <= it.end));
    all.filter(|it| matches!(it.flow, Flow::Call(_))).map(|it| it.address).collect()
}

#[test]
fn musl_can_be_unwound_from_nearly_every_call() {
    let elf = open(MUSL);
    let rows = rows(&elf).unwrap();
    assert_eq!((count(&rows, Kind::Signal), count(&rows, Kind::End)), (1, 2));
    let calls = calls(&elf, gaps(&elf, &[]));
    let missing: Vec<_> =
        calls.iter().filter(|&&at| rule_at(&rows, at).is(Kind::Missing)).collect();
    assert!(calls.len() > 3000 && missing.len() * 50 < calls.len(), "{} {missing:x?}", calls.len());
}

#[test]
fn a_static_musl_program_ends_at_its_entry_point() {
    let program = compile("musl-gcc", "c", "-O2 -static", "int main() {}");
    let rows = rows(&program.elf).unwrap();
    let start = program.address("libc_start_main_stage2");
    let rule = |from: u64| rule_at(&rows, calls(&program.elf, Some(from..from + 64))[0]);
    assert!(rule(start).is(Kind::Sp) && rule(program.elf.entry).is(Kind::End));
}

/// A compiler's unwind data is the oracle for code that the inference is not otherwise run on.
#[test]
fn inferred_rules_are_the_compilers() {
    let program = compile("gcc", "c", "-static", "int main() {}");
    for (name, elf) in [("glibc", program.elf), ("zlib", open(format!("{LIBRARIES}/libz.so.1")))] {
        let theirs = rows(&elf).unwrap();
        let all = gaps(&elf, &[]);
        let stretches: Vec<_> =
            functions(&elf).into_iter().map(|it| it.start.into()..it.end.into()).collect();
        let ours = inferred_rows(&elf, stretches[0].start..all[0].end);

        let calls = calls(&elf, stretches);
        let known: Vec<_> = calls.iter().filter(|&&at| rule_at(&ours, at) != MISSING).collect();
        for &&at in &known {
            assert_eq!(rule_at(&ours, at), rule_at(&theirs, at), "{name} at {at:#x}");
        }
        assert!(known.len() * 2 > calls.len(), "{name}: {} of {}", known.len(), calls.len());
    }
}
