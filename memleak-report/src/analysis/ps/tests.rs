use super::*;
use crate::model::LimitOwner;
use crate::render::{Options, ps};

const MIB: u64 = 1 << 20;

/// Seen once a second for 30 s.
fn process(pid: u32, parent: u32, name: &str, footprint: impl Fn(u64) -> u64) -> Watched {
    let footprints = (0..=30).map(|second| 100 * MIB + footprint(second)).collect();
    Watched { pid, parent, name: name.into(), footprints, ..Watched::default() }
}

fn in_unit(name: &str, process: Watched) -> Watched {
    Watched { unit: Some(Unit { name: name.into(), is_system_service: true }), ..process }
}

fn ranking(processes: Vec<Watched>, shared_gain: i64) -> Ranking {
    let seconds = (0..=30).map(f64::from).collect();
    let limit = Limit { of: LimitOwner::Cgroup, bytes: 1024 * MIB, free_bytes: 600 * MIB };
    rank(&Watch { seconds, processes, shared_gain, ..Watch::default() }, |_| Some(limit))
}

#[test]
fn workers_that_each_gain_too_little_to_tell_add_up() {
    let workers = (10..50).map(|pid| process(pid, 2, "worker", |second| second * 4096));
    let ranking = ranking(workers.map(|it| in_unit("api.service", it)).collect(), 0);
    assert!(ranking.processes.iter().all(|it| !it.figures.is_growing()));
    let [service] = &ranking.services[..] else { panic!("{ranking:?}") };
    assert_eq!(service.figures.bytes_per_second, 40.0 * 4096.0);
    assert_eq!(service.figures.seconds_to_limit, Some(3840.0));
    assert_eq!(service.next, "sudo memleak --unit api.service");
}

#[test]
fn one_workers_growth_is_not_lost_in_the_swings_of_another() {
    let swinging = process(2, 1, "api", |second| (second * 7919 % 13) * 50 * MIB);
    let ranking = ranking(vec![swinging, process(3, 2, "api", |second| second * MIB)], 0);
    let [service] = &ranking.services[..] else { panic!("{ranking:?}") };
    assert_eq!((&service.pids[..], service.next.as_str()), (&[3, 2][..], "sudo memleak -p 3"));
    assert_eq!(service.figures.bytes_per_second, MIB as f64);
}

#[test]
fn touching_shared_memory_is_growth_only_if_the_machine_gains_it() {
    let mut backend = process(2, 1, "postgres", |second| second * MIB);
    backend.usage[1].shared_bytes = 30 * MIB;
    assert!(!ranking(vec![backend.clone()], 0).is_finding());
    assert!(ranking(vec![backend], 30 << 20).is_finding());
}

#[test]
fn a_process_that_grew_and_exited_is_a_note() {
    let gone = Watched { has_exited: true, ..process(2, 1, "cc1", |second| second * MIB) };
    let ranking = ranking(vec![gone], 0);
    assert!(!ranking.is_finding() && ranking.processes.is_empty());
    assert_eq!(ranking.notes, ["cc1 (PID 2) grew at 1.0 MiB/s to 130 MiB, and then exited."]);
}

#[test]
fn names_reach_neither_the_shell_nor_the_terminal() {
    let worker = |pid| in_unit("a;b\x1b.service", process(pid, 1, "x\x1b[2J", |it| it * MIB));
    let ranking = ranking(vec![worker(2), worker(3)], 0);
    assert_eq!(ranking.services[0].next, "sudo memleak -p 2 -f");
    assert!(!ps::text(&ranking, &Options::default()).unwrap().contains('\x1b'));
}
