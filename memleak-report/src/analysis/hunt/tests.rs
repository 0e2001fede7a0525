use super::*;
use crate::model::{Holding, Judgement};

const SIZE: u64 = 1000;
const COVERAGE: f64 = 0.04;

/// A site: its blocks a second, for how long at most they live, and the share that never dies.
type Habit = (f64, f64, f64);

/// The sites that were ever named, by their place in `habits`. Free addresses are handed out again
/// last in, first out, so a leak takes over those of its neighbours.
fn named(seed: u64, habits: &[Habit], seconds: u32, is_lost: bool) -> Vec<u64> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let rate: f64 = habits.iter().map(|(rate, _, leaked)| rate * leaked).sum();
    let judgement =
        Judgement { bytes_per_second: Some(rate * SIZE as f64), ..Judgement::default() };
    let group = Group {
        heap: "glibc".into(),
        size: Some(SIZE),
        count: 1,
        bytes: SIZE,
        judgement,
        holding: Holding { unreferenced_bytes: is_lost.then_some(SIZE), ..Holding::default() },
        ..Group::default()
    };
    let class = classes(&group).next().unwrap();

    let (mut hunt, mut named, aim) = (Hunt::default(), Vec::new(), ClassSet::from_iter([class]));
    let (mut contents, mut free, mut deaths) =
        (Vec::<u64>::new(), Vec::new(), Vec::<(f64, usize)>::new());
    let mut records = FxHashMap::<usize, Recorded>::default();
    let mut leaked_at = rustc_hash::FxHashSet::default();
    for step in -2000..100 * i64::from(seconds) {
        let (now, is_traced) = (step as f64 / 100.0, step >= 0 && rng.f64() < COVERAGE);
        for (_, address) in deaths.extract_if(.., |&mut (death, _)| death <= now) {
            free.push(address);
            records.retain(|&recorded, _| !is_traced || recorded != address);
        }
        for (&(rate, life, leaked), site) in habits.iter().zip(0..) {
            if rng.f64() >= rate / 100.0 {
                continue;
            }
            let address = free.pop().unwrap_or(contents.len());
            contents.resize(contents.len().max(address + 1), 0);
            contents[address] = rng.u64(..);
            let block = Recorded {
                pid: 1,
                address: address as u64,
                size: SIZE,
                stamp: step as u64,
                born: now,
                stack: StackId(site),
                class,
                weight: 1.0,
            };
            match (rng.f64() < leaked, life) {
                (false, 0.0) => free.push(address),
                (false, _) => deaths.push((now + life * rng.f64(), address)),
                (true, _) => _ = leaked_at.insert(address as u64),
            }
            if is_traced {
                records.insert(address, block);
                records.retain(|address, _| free.last() != Some(address));
            }
        }
        if step > 0 && step % 100 == 0 {
            let coverage = Coverage {
                traced_seconds: now * COVERAGE,
                untraced_seconds: now * (1.0 - COVERAGE),
            };
            let blocks = Vec::from_iter(records.values().copied());
            hunt.observe(now, coverage, &aim, &blocks, |block| {
                Some([contents[block.address as usize]; 8])
            });
            if is_lost && step % 500 == 0 {
                let answers =
                    hunt.watched().map(|(id, _)| (id, leaked_at.contains(&id.1))).collect();
                hunt.searched(&answers);
            }
            named.extend(hunt.attribute(&[&group]).sure.iter().map(|(stack, _)| stack.0));
        }
    }
    named.sort_unstable();
    named.dedup();
    named
}

#[test]
fn the_leak_is_named_and_the_sites_whose_addresses_it_takes_are_not() {
    let (cache, requests) = ((28.0, 20.0, 0.0), (100.0, 0.0, 0.0));
    let cases: [(&[Habit], u32); 5] = [
        (&[(50.0, 0.0, 1.0), cache, requests], 30),
        (&[(5.0, 0.0, 1.0), cache, requests], 60),
        (&[(1.0, 0.0, 1.0), cache], 180),
        (&[(100.0, 0.0, 0.05), cache], 90),
        (&[(100.0, 2.0, 0.1)], 30),
    ];
    for ((habits, seconds), is_lost) in cases.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let runs: Vec<_> = (0..20).map(|seed| named(seed, habits, seconds, is_lost)).collect();
        let found = runs.iter().filter(|named| named.contains(&0)).count();
        let blamed = runs.iter().filter(|named| named.iter().any(|&site| site != 0)).count();
        assert!(found >= 18 && blamed <= 1, "{habits:?}, {is_lost}: {runs:?}");
    }
}

/// Each site has one recorded block a second that stays, among so many that it makes.
fn named_among_survivors(heap: &str, made: &[f64]) -> Vec<u64> {
    let judgement = Judgement { bytes_per_second: Some(100.0 * 64.0), ..Judgement::default() };
    let group = Group { heap: heap.into(), count: 1, bytes: 64, judgement, ..Group::default() };
    let group =
        Group { type_name: Some("str".into()), size: (heap == "glibc").then_some(64), ..group };
    let class = classes(&group).next().unwrap();
    let (mut hunt, mut blocks) = (Hunt::default(), Vec::new());
    for second in (1..40).map(f64::from) {
        for (&made, stack) in made.iter().zip((0..).map(StackId)) {
            let (address, born) = (blocks.len() as u64, second - 0.5);
            let (pid, size, stamp, weight) = (1, 64, 0, 1.0);
            blocks.push(Recorded { pid, address, size, stamp, born, stack, class, weight });
            hunt.count_made(stack, class, made);
        }
        let coverage = Coverage {
            traced_seconds: second * COVERAGE,
            untraced_seconds: second * (1.0 - COVERAGE),
        };
        hunt.observe(second, coverage, &ClassSet::from_iter([class]), &blocks, |_| Some([0; 8]));
    }
    hunt.attribute(&[&group]).sure.iter().map(|(stack, _)| stack.0).collect()
}

#[test]
fn a_site_that_frees_nearly_all_is_named_only_if_none_keeps_its_blocks() {
    for heap in ["python", "glibc"] {
        assert_eq!(named_among_survivors(heap, &[200.0, 1.0, 50.0]), [1], "{heap}");
        assert_eq!(named_among_survivors(heap, &[200.0]), [0], "{heap}");
    }
}

#[test]
fn a_changed_link_is_the_same_block_and_new_contents_are_not() {
    assert!(is_same(&[1, 2, 3, 4, 0, 0, 0, 0], &[9, 9, 3, 4, 0, 0, 0, 0]));
    assert!(!is_same(&[1, 2, 3, 4, 0, 0, 0, 0], &[1, 9, 9, 9, 0, 0, 0, 0]));
}
