//! The census and the holders of `memleak-process`, on C++, other allocators and real servers.

use std::ops::ControlFlow;
use std::process::Command;

use memleak_process::heap::{Census, Counter, Group, Holder, Holders, Holding, Kind, MAPPINGS};
use memleak_process::heap::{NoSymbols, Root, Symbol, Symbols};
use memleak_process::memory::{LiveMemory, Memory};
use memleak_tests::{Nginx, Program, Redis, Target, eventually};

struct OneSymbol(Symbol);

impl Symbols for OneSymbol {
    fn containing(&mut self, _: &[u64]) -> Vec<Symbol> {
        vec![self.0.clone()]
    }
}

fn search(pid: u32, symbols: &mut dyn Symbols) -> (Census, Holders) {
    // A thread's stack pointer is known only while it is blocked.
    let memory = eventually("every thread to block", || {
        let memory = LiveMemory::open(pid).unwrap();
        memory.threads().iter().all(|thread| thread.stack_pointer.is_some()).then_some(memory)
    });
    let go_on = |_| ControlFlow::Continue(());
    Counter::default().count_with_holders(&memory, symbols, &go_on, <_>::default()).unwrap()
}

/// The largest group of a type.
#[track_caller]
fn typed<'a>(found: &'a (Census, Holders), name: &str) -> (usize, &'a Group, &'a Holding) {
    let groups = &found.0.groups;
    let index = groups.iter().position(|group| group.type_name.as_deref() == Some(name));
    let index = index.unwrap_or_else(|| panic!("no {name} in {groups:#?}"));
    (index, &groups[index], &found.1.groups[index])
}

#[test]
fn a_stripped_services_classes_are_named_and_its_map_is_the_way_to_them() {
    for flags in [&[][..], &["-static"], &["-ljemalloc"]] {
        let mut target = Program::new("gateway.cpp").flags(flags).then("${CROSS}strip $1").start();
        let global = target.ask("open 4120") as u64;
        let symbol = Symbol { range: global..global + 48, name: "gateway::g_server".into() };
        let found = search(target.pid(), &mut OneSymbol(symbol));
        let (sessions, group, holding) = typed(&found, "gateway::Session");
        assert_eq!((group.count, group.kind), (4120, Kind::Class), "{flags:?}");
        assert_eq!(group.key, format!("{}/{}/gateway::Session", group.heap, group.bytes / 4120));
        assert_eq!(
            holding.held_through(&found.0.groups, &|_| String::new()).unwrap(),
            "gateway::g_server -> std::map of 4,120 -> here"
        );
        let parts = ["gateway::Buffer", "text", "std::map node"].map(|name| typed(&found, name));
        assert_eq!(parts.map(|(_, group, _)| group.count), [4120; 3], "{flags:?}");
        assert_eq!(parts.map(|(_, _, holding)| holding.part_of), [Some(sessions); 3], "{flags:?}");
        assert_eq!(holding.retained_bytes, group.bytes + parts[0].1.bytes + parts[1].1.bytes);
    }
}

#[test]
fn a_lost_object_is_the_entry_for_the_child_that_points_back_to_it() {
    let mut target = Program::new("gateway.cpp").start();
    target.ask("drop 1000");
    target.ask("queue 500");
    let found = search(target.pid(), &mut NoSymbols);
    let (_, group, holding) = typed(&found, "gateway::Request");
    assert_eq!((group.count, holding.unreferenced_bytes), (1000, 88_000));
    assert_eq!(holding.retained_bytes, 1000 * (88 + 136));
    let through = typed(&found, "list node").2.held_through(&found.0.groups, &|_| String::new());
    assert!(through.as_ref().unwrap().contains(" -> list of 49"), "{through:?}");
}

#[test]
fn as_many_blocks_are_lost_as_valgrind_says() {
    for (source, command) in [("holders.cpp", "allocate"), ("gateway.cpp", "drop 300")] {
        let program = Program::new(source);
        let mut valgrind = Command::new("valgrind");
        let mut target = Target::start(valgrind.arg("--leak-check=summary").arg(program.build()));
        target.ask(command);
        let summary = target.finish().stderr;
        // "definitely lost: 4,800 bytes in 100 blocks"
        let lines = summary
            .lines()
            .filter(|line| line.contains("definitely lost:") || line.contains("indirectly lost:"));
        let blocks = lines.map(|line| line.rsplit(' ').nth(1).unwrap().replace(',', ""));
        let expected: u64 = blocks.map(|blocks| blocks.parse::<u64>().unwrap()).sum();
        assert!(expected > 100, "{summary}");

        let mut target = program.start();
        target.ask(command);
        let tree = search(target.pid(), &mut NoSymbols).1.tree;
        let is_lost = |index| {
            let root = std::iter::successors(Some(index), |&index: &usize| tree[index].parent);
            tree[root.last().unwrap()].holder == Holder::Root(Root::Lost)
        };
        let lost = (0..tree.len()).filter(|&index| is_lost(index)).map(|index| tree[index].count);
        assert_eq!(lost.sum::<u64>(), expected, "{source}: {tree:#?}");
    }
}

/// What is left over is known only as "anonymous mappings".
#[track_caller]
fn assert_accounted_for(pid: u32) {
    let census = search(pid, &mut NoSymbols).0;
    let named = census.groups.iter().filter(|group| {
        group.heap == MAPPINGS && group.type_name.as_deref() != Some("anonymous mappings")
    });
    let heaps = census.heaps.iter().map(|heap| heap.resident_bytes - heap.unread_bytes);
    let bytes: u64 = named.map(|group| group.resident_bytes).chain(heaps).sum();
    let share = bytes as f64 / census.resident_bytes as f64;
    assert!((0.95..1.01).contains(&share), "{share} of {census:#?}");
}

#[test]
fn nginx_and_redis_are_accounted_for() {
    let nginx = Nginx::start(1, "");
    assert_accounted_for(nginx.pid());
    assert_accounted_for(nginx.workers()[0]);
    assert_accounted_for(Redis::start().pid());
}
