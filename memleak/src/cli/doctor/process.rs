//! What tracing a process would see: its allocators, and how well its stacks unwind and are named.

use std::collections::HashSet;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use memleak_common::cookie::Role;
use memleak_process::elf::{Binary, Coverage, Discovery, Probe, ProbeOptions};
use memleak_process::procfs::code::{self, Code, CodeKind};
use memleak_process::procfs::{Access, Process};
use memleak_process::symbols::{DebugFiles, Detail, PerfMap};
use memleak_report::model::perf_map_advice;
use memleak_report::units;

use super::sheet::Sheet;
use crate::bpf::{features, hazards};

/// What was learned of one mapped file.
struct Module {
    path: PathBuf,
    discovery: Result<Discovery>,
    coverage: Result<Coverage>,
    detail: Detail,
    is_go: bool,
}

/// Workers that map the same files as an earlier process are only named.
pub fn examine_all(sheet: &mut Sheet, processes: &[Process], probe_options: &ProbeOptions) {
    let mut seen: Vec<(u32, Vec<CodeKind>)> = Vec::new();
    for process in processes {
        sheet.heading(format_args!("Process {} ({})", process.pid, process.name()));
        let outcome = mappings(process).and_then(|(tid, code)| {
            let origins: Vec<_> = code.iter().map(|code| code.origin.clone()).collect();
            if let Some((twin, _)) = seen.iter().find(|(_, others)| *others == origins) {
                sheet.ok(format_args!("it runs the same code as process {twin}"));
                return Ok(());
            }
            seen.push((process.pid, origins));
            examine(sheet, process, tid, &code, probe_options)
        });
        if let Err(error) = outcome {
            sheet.fail(format_args!("cannot trace process {}: {error:#}", process.pid));
        }
    }
}

fn mappings(process: &Process) -> Result<(NonZeroU32, Vec<Code>)> {
    let tid = process.live_thread().context("it has just exited")?;
    let denied = || format!("its mappings cannot be read; run: {}", features::with_sudo());
    Ok((tid, code::list(tid).with_context(denied)?))
}

fn examine(
    sheet: &mut Sheet,
    process: &Process,
    tid: NonZeroU32,
    code: &[Code],
    probe_options: &ProbeOptions,
) -> Result<()> {
    memleak_process::elf::check_program(tid)?;
    let access = Access::of(process.pid)?;
    let (mut modules, mut seen, mut has_jit) = (Vec::new(), HashSet::new(), false);
    for code in code {
        has_jit |= code.origin == CodeKind::Anonymous;
        let CodeKind::File { path, inode } = &code.origin else { continue };
        if !seen.insert((path, inode)) {
            continue;
        }
        let shown = path.display();
        match code.find_file(tid).and_then(|found| found.open()).map(Binary::open) {
            Ok(Ok(binary)) => modules.push(Module::read(path, &binary, &access, probe_options)),
            _ if code::is_shared_memory(path) => has_jit = true,
            Ok(Err(error)) => sheet.warn(
                format_args!("{shown} has no names or unwind data: {error:#}"),
                "none; stacks through it may be cut short",
            ),
            Err(error) => sheet.warn(
                format_args!("{shown} cannot be opened: {error}"),
                format_args!("run: {}", features::with_sudo()),
            ),
        }
    }
    allocators(sheet, &modules, probe_options);
    stacks(sheet, &modules);
    if has_jit {
        jit(sheet, &modules, access);
    }
    Ok(())
}

impl Module {
    fn read(path: &Path, binary: &Binary, access: &Access, probe_options: &ProbeOptions) -> Self {
        let return_probes = probe_options.return_probes && hazards::return_probe_hazard().is_none();
        let debug_file =
            || DebugFiles::symbol_table(binary.file(), path, binary.build_id(), access);
        Self {
            path: path.into(),
            discovery: binary
                .probes(&ProbeOptions { return_probes, ..probe_options.clone() }, debug_file),
            coverage: binary.unwind_coverage(),
            detail: DebugFiles::find(binary.file().clone(), path, binary.build_id(), access)
                .detail(),
            is_go: binary.is_go(),
        }
    }

    /// Start-up stubs and padding have no unwind data in any file, and Go has frame pointers.
    fn unwinds(&self) -> bool {
        let enough = |it: &Coverage| it.missing <= (it.total / 4).max(512);
        self.is_go || self.coverage.as_ref().is_ok_and(enough)
    }
}

fn allocators(sheet: &mut Sheet, modules: &[Module], probe_options: &ProbeOptions) {
    const REGIONS: &str =
        "--mode faults shows which code makes memory resident, whatever allocates it";
    let mut probed = HashSet::new();
    let mut misses_allocations = false;
    for Module { path, discovery, .. } in modules {
        for unseen in discovery.iter().flat_map(|found| &found.unseen) {
            sheet.warn(format_args!("{}: {unseen}", path.display()), unseen.fix());
            misses_allocations |= unseen.hides_allocations();
        }
    }
    for Module { path, discovery, .. } in modules {
        let path = path.display();
        let found = match discovery {
            Ok(found) => found,
            Err(error) => {
                sheet.warn(
                    format_args!("{path} cannot be searched for allocators: {error:#}"),
                    REGIONS,
                );
                continue;
            }
        };
        if !found.allocators.is_empty() {
            let finding = format!("allocator: {} in {path}", found.allocators.join(" and "));
            if misses_allocations {
                sheet.info(finding)
            } else {
                sheet.ok(finding)
            }
            let calls: Vec<_> = found
                .probes
                .chunk_by(|a, b| a.function == b.function)
                .filter(|it| is_heap(&it[0]))
                .collect();
            probed.extend(calls.iter().map(|sites| sites[0].function.as_str()));
            let heading = ["SITE", "COST", "RESULT FROM", "FUNCTION"].map(String::from);
            sheet.table(
                &std::iter::once(heading)
                    .chain(calls.into_iter().map(probe_row))
                    .collect::<Vec<_>>(),
            );
        }
        for note in &found.problems {
            sheet
                .warn(format_args!("{path}: {note}"), "name a function that it calls, with --pool");
        }
    }
    for name in probe_options
        .pools
        .iter()
        .flat_map(|pool| pool.names())
        .filter(|name| !probed.contains(name))
    {
        sheet.fail(format_args!(
            "--pool: {name} cannot be probed; give its symbol as `nm` shows it"
        ));
    }
    match &probe_options.prefix {
        _ if !probed.is_empty() => {}
        Some(prefix) => {
            sheet.fail(format_args!("-S: it has no {prefix}malloc and {prefix}free; leave -S out"))
        }
        None if modules.iter().any(|module| module.is_go) => sheet.warn(
            "no allocator can be probed: Go has its own heap, so regions are traced instead",
            "for Go's heap, use its own profiler (net/http/pprof)",
        ),
        None => sheet.warn(
            "no allocator can be probed, so regions are traced instead",
            "if it is static, install its debug file or run a build that is not stripped; -S and --pool name other functions",
        ),
    }
}

fn is_heap(probe: &Probe) -> bool {
    matches!(probe.cookie.role, Role::Allocate | Role::Free)
}

/// `sites` are one function's: its start, and then the exits that no earlier function shares.
fn probe_row(sites: &[Probe]) -> [String; 4] {
    let Probe { offset, cookie, function } = &sites[0];
    let stepped_exits = sites[1..].iter().filter(|exit| exit.cookie.stepped).count();
    let result = match (cookie.role, sites.len() - 1) {
        (Role::Free, _) => "-".into(),
        _ if cookie.return_probe => "return probe".into(),
        (_, 0) => "shared exits".into(),
        (_, exits) => format!("exits: {} emulated, {stepped_exits} stepped", exits - stepped_exits),
    };
    let cost = if cookie.stepped { "high (stepped)" } else { "low (emulated)" };
    [format!("{offset:#x}"), cost.into(), result, function.clone()]
}

fn stacks(sheet: &mut Sheet, modules: &[Module]) {
    let uncovered: Vec<_> = modules.iter().filter(|module| !module.unwinds()).collect();
    if uncovered.is_empty() {
        sheet.ok("unwind data or frame pointers in every module");
    }
    for Module { path, coverage, .. } in uncovered {
        let lack = match coverage {
            Ok(Coverage { missing, total }) => {
                let [missing, total] = [*missing, *total].map(|bytes| units::bytes(bytes as f64));
                format!("no unwind data for {missing} of its {total} of code")
            }
            Err(error) => format!("no usable unwind data: {error:#}"),
        };
        sheet.warn(
            format_args!("{} has {lack}", path.display()),
            "build it with -fasynchronous-unwind-tables or -fno-omit-frame-pointer",
        );
    }

    for (detail, finding, fix) in [
        // Debug information may cover no more than the start-up code that was linked in.
        (Detail::Lines, "functions, and lines for the parts built with -g, in", None),
        (Detail::Functions, "functions, but no lines (build with -g for those), in", None),
        (
            Detail::Exported,
            "names only for exported functions in",
            Some(
                "install their debug symbols (-dbgsym or -debuginfo packages); no restart is needed",
            ),
        ),
    ] {
        let paths: Vec<_> =
            modules.iter().filter(|it| it.detail == detail).map(|it| it.path.display()).collect();
        if !paths.is_empty() {
            let finding = format!("{finding} {} of {} modules", paths.len(), modules.len());
            match fix {
                Some(fix) => sheet.warn(finding, fix),
                None => sheet.ok(finding),
            }
            if detail != Detail::Lines {
                paths.into_iter().for_each(|path| sheet.detail(path));
            }
        }
    }
}

fn jit(sheet: &mut Sheet, modules: &[Module], access: Access) {
    let map = PerfMap::new(access);
    if map.exists() {
        sheet.ok(format_args!("JIT code is named by {}", map.path().display()));
    } else {
        sheet.warn(
            format_args!("JIT code has no names: there is no {}", map.path().display()),
            perf_map_advice(modules.iter().map(|module| module.path.as_path())),
        );
    }
}
