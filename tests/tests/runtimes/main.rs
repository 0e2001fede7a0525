//! The census of real interpreters. `MEMLEAK_TEST_PYTHON` and `MEMLEAK_TEST_PERL` name others than
//! the distribution's.

mod bad_input;
mod census;
mod perl;
mod python;

use std::env;
use std::process::Command;

use memleak_process::memory::core_file::CoreMemory;
use memleak_process::memory::{LiveMemory, Memory};
use memleak_process::runtime::{self, Group, Heap, Held, Kind};
use memleak_tests::{Target, workspace};
use tempfile::TempDir;

/// How many objects of each class a script plants.
const PLANTED: u64 = 3000;

fn interpreter(variable: &str, default: &str, script: &str) -> Command {
    let mut command = Command::new(env::var_os(variable).unwrap_or(default.into()));
    command.arg(workspace::sources().join("runtime").join(script));
    command
}

fn python() -> Command {
    interpreter("MEMLEAK_TEST_PYTHON", "/usr/bin/python3", "main.py")
}

fn perl() -> Command {
    interpreter("MEMLEAK_TEST_PERL", "/usr/bin/perl", "shop.pl")
}

/// Calls each of the script's `functions` with [`PLANTED`].
fn start(command: &mut Command, functions: &[&str]) -> Target {
    let mut target = Target::start(command);
    functions.iter().for_each(|function| _ = target.ask(&format!("{function} {PLANTED}")));
    target
}

fn live(target: &Target) -> LiveMemory {
    LiveMemory::open(target.pid()).unwrap()
}

fn core(target: &Target) -> CoreMemory {
    let folder = TempDir::new().unwrap();
    let mut gcore = Command::new("gcore");
    gcore.arg("-o").arg(folder.path().join("core")).arg(target.pid().to_string());
    let output = gcore.env("DEBUGINFOD_URLS", "").output().expect("this test needs gdb's gcore");
    assert!(output.status.success(), "{output:?}");
    CoreMemory::open(&folder.path().join(format!("core.{}", target.pid())), None).unwrap()
}

struct Counted(Heap);

impl Counted {
    #[track_caller]
    fn of(memory: &dyn Memory) -> Self {
        let (mut heaps, unsupported) = runtime::count(memory);
        assert_eq!((heaps.len(), unsupported), (1, vec![]));
        Self(heaps.remove(0))
    }

    #[track_caller]
    fn group(&self, name: &str) -> &Group {
        let group = self.0.groups.iter().find(|group| group.kind == Kind::Type(name.into()));
        group.unwrap_or_else(|| panic!("no {name} in {:?}", self.0.groups))
    }
}

struct Holders(Vec<Held>);

impl Holders {
    fn of(memory: &dyn Memory) -> Self {
        Self(runtime::holders(memory))
    }

    #[track_caller]
    fn held(&self, name: &str) -> &Held {
        let held = self.0.iter().find(|held| held.kind == Kind::Type(name.into()));
        held.unwrap_or_else(|| panic!("no holder of {name} among {}", self.0.len()))
    }

    /// Checks that the planted objects are held in this way. Pointers that the interpreter's start
    /// has left in unused memory take a few dozen.
    #[track_caller]
    fn assert(&self, name: &str, way: &str) {
        let held = self.held(name);
        let holding = held.holdings.iter().find(|holding| holding.to_string() == way);
        let count = holding.unwrap_or_else(|| panic!("{way} is not in {held:#?}")).count;
        println!("{count} for {PLANTED}");
        assert!(count.abs_diff(PLANTED) <= PLANTED / 20, "{held:#?}");
    }
}

#[track_caller]
fn assert_close(got: u64, expected: u64) {
    println!("{got} for {expected}");
    assert!(got.abs_diff(expected) <= expected / 100, "{got} is not within 1% of {expected}");
}
