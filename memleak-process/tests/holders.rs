//! Who holds the blocks of a live process.

mod harness;

use harness::Target;
use harness::counting::{holders, index};
use memleak_process::heap::{Holder, HoldersRequest, LabelledBlock, Root};
use memleak_process::memory::Memory;

fn start() -> Target {
    Target::start("service.c", &[])
}

fn site(label: u32) -> String {
    format!("site {label}")
}

fn labelled(address: u64, size: u64, label: u32) -> LabelledBlock {
    LabelledBlock { address, size, label, weight: 1.0 }
}

#[test]
fn an_object_and_its_parts_are_one_entry_held_by_a_global() {
    let mut target = start();
    let kept = target.ask("keep 4000")[0];
    let (census, found) = holders(&target.at_rest(1), &[(kept, "kept")], <_>::default());
    let [objects, parts] = ["glibc/200", "glibc/104"].map(|key| index(&census, key));
    let through = |group: usize| found.groups[group].held_through(&census.groups, &site).unwrap();
    assert_eq!(through(objects), "kept -> list of 4,000 -> here");
    assert_eq!(through(parts), "kept -> list of 4,000 -> here");
    let (objects_held, parts_held) = (&found.groups[objects], &found.groups[parts]);
    assert_eq!(objects_held.held_by, [(Root::Global("kept".into()), 800_000)]);
    assert_eq!((objects_held.retained_bytes, objects_held.unreferenced_bytes), (4000 * 408, 0));
    assert_eq!((objects_held.part_of, parts_held.part_of), (None, Some(objects)));
    assert_eq!(found.tree.iter().map(|node| node.bytes).sum::<u64>(), census.heaps[0].bytes);

    let (census, found) = holders(&target.memory(), &[], <_>::default());
    let holder = found.groups[index(&census, "glibc/200")].held_by[0].0.to_string();
    assert!(holder.starts_with("service+0x") && holder.ends_with(&format!("{:03x}", kept % 4096)));
}

#[test]
fn lost_objects_keep_their_parts_and_cycles_are_lost_too() {
    let mut target = start();
    target.ask("lose 1000");
    target.ask("rest 0");
    for paused in [false, true] {
        let request = HoldersRequest { end_pause: Some(Box::new(move || paused)), labelled: &[] };
        let (census, found) = holders(&target.at_rest(1), &[], request);
        let holding = |key| &found.groups[index(&census, key)];
        let lost = ["glibc/264", "glibc/136", "glibc/312"].map(|k| holding(k).unreferenced_bytes);
        assert_eq!(lost, [264_000, 272_000, 936]);
        assert_eq!(holding("glibc/264").retained_bytes, 264_000 + 272_000);
        assert_eq!(holding("glibc/264").held_by, []);
        assert_eq!(holding("glibc/136").part_of, Some(index(&census, "glibc/264")));
        assert!(found.tree.iter().any(|node| node.holder == Holder::Root(Root::Lost)));
        assert_eq!(found.was_running, !paused);
    }
}

#[test]
fn a_local_variable_is_put_down_to_its_thread() {
    let mut target = start();
    target.ask("threads 3");
    let (census, found) = holders(&target.at_rest(2), &[], <_>::default());
    let held_by = &found.groups[index(&census, "glibc/408")].held_by;
    assert!(matches!(&held_by[..], [(Root::Stack(Some((_, name))), 816)] if name == "parked"));
    assert_eq!(found.groups.iter().map(|group| group.unreferenced_bytes).sum::<u64>(), 0);
}

#[test]
fn lists_that_grow_at_their_heads_get_their_globals() {
    let mut target = start();
    let [growing, server, _] = target.ask("grow 5000")[..] else { panic!() };
    for _ in 0..5 {
        let names = [(growing, "growing"), (server, "server")];
        let (census, found) = holders(&target.memory(), &names, <_>::default());
        let holding = &found.groups[index(&census, "glibc/1000")];
        assert_eq!(holding.unreferenced_bytes, 0);
        for (_, name) in names {
            let held = holding.held_by.iter().find(|(root, _)| root.to_string() == name);
            assert!(held.is_some_and(|&(_, bytes)| bytes >= 5_000_000), "{holding:?}");
        }
    }
}

#[test]
fn labels_get_the_same_answers() {
    let mut target = start();
    let [kept, mut object, _] = target.ask("keep 10")[..] else { panic!() };
    target.ask("lose 1");
    target.ask("rest 0");
    let memory: &dyn Memory = &target.at_rest(1);
    let (census, _) = holders(memory, &[], <_>::default());
    let lost = census.groups[index(&census, "glibc/264")].samples[0];
    let mut blocks = vec![LabelledBlock { weight: 10.0, ..labelled(lost, 260, 3) }];
    while object != 0 {
        let [next, part] = memory.words(object);
        blocks.extend([labelled(object, 197, 1), labelled(part, 100, 2)]);
        object = next;
    }
    let search =
        |labelled| holders(memory, &[(kept, "kept")], HoldersRequest { labelled, end_pause: None });
    let (census, found) = search(&blocks);
    let through = |label| found.labels[&label].held_through(&census.groups, &site);
    assert_eq!(through(1).unwrap(), "kept -> list of 10 -> here");
    assert_eq!(through(2).unwrap(), "kept -> list of 10 from site 1 -> here");
    assert_eq!(found.labels[&1].held_by, [(Root::Global("kept".into()), 1970)]);
    assert_eq!((through(3), found.labels[&3].unreferenced_bytes), (None, 2600));
    assert_eq!((&found.unreferenced[..], found.has_unknown_free_memory), (&[lost][..], false));

    let (census, found) = search(&blocks[2..3]);
    let through = found.labels[&2].held_through(&census.groups, &site);
    assert_eq!(through.unwrap(), "kept -> untraced memory -> here");
}

#[test]
fn labelled_blocks_of_an_unknown_allocator_are_searched() {
    let mut target = start();
    let [kept, hidden, _] = target.ask("pool 0")[..] else { panic!() };
    target.ask("rest 0");
    let blocks = [0, 1, 2].map(|index| labelled(!hidden + index * 24, 24, index as u32));
    let request = HoldersRequest { labelled: &blocks, end_pause: None };
    let (census, found) = holders(&target.at_rest(1), &[(kept, "kept")], request);
    let through = found.labels[&1].held_through(&census.groups, &site);
    assert_eq!(through.unwrap(), "kept -> block from site 0 -> here");
    assert_eq!((found.unreferenced, found.has_unknown_free_memory), (vec![!hidden + 48], true));
}

#[test]
fn untouched_memory_is_not_read() {
    let mut target = start();
    target.ask("reserve 1073741824");
    let (census, found) = holders(&target.at_rest(1), &[], <_>::default());
    assert!(census.bytes_read < 16 << 20, "{}", census.bytes_read);
    assert!(found.groups[0].held_by[0].1 >= 1 << 30);
}
