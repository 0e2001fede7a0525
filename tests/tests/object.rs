//! What must hold of the committed eBPF objects.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

/// `call bpf_tail_call`: the opcode, no registers, no offset, and the helper's number.
const TAIL_CALL: [u8; 8] = [0x85, 0, 0, 0, 12, 0, 0, 0];

fn read(architecture: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../memleak/ebpf");
    fs::read(folder.join(format!("{architecture}.o"))).expect("a committed object")
}

#[test]
fn no_path_of_the_building_machine_is_inside() {
    for architecture in ARCHITECTURES {
        let bytes = read(architecture);
        let strings = bytes.split(|&byte| byte == 0).filter_map(|text| str::from_utf8(text).ok());
        // Line information holds the lines of source too, and those have spaces.
        let paths: BTreeSet<_> =
            strings.filter(|text| text.ends_with(".rs") && !text.contains(' ')).collect();
        assert!(paths.iter().any(|path| path.contains("memleak-ebpf/src/")), "{paths:?}");
        for path in paths {
            let folder = path.split('/').next().unwrap_or_default();
            let expected = ["memleak", "memleak-ebpf", "memleak-common", "crates", "library"];
            assert!(expected.contains(&folder), "{architecture}.o names {path}");
        }
    }
}

/// Since Linux 6.13 a program with a large frame keeps it in memory that belongs to the CPU. A
/// uprobe can be preempted, and another on that CPU then overwrites the frame. The verifier leaves
/// a program that has a tail call on the thread's own stack.
#[test]
fn every_uprobe_program_has_a_tail_call() {
    for architecture in ARCHITECTURES {
        let bytes = read(architecture);
        let file = object::File::parse(&*bytes).expect("an ELF file");
        let mut programs = 0;
        for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
            let Some(index) = symbol.section_index() else { continue };
            let section = file.section_by_index(index).expect("a function's section");
            let kind = section.name().expect("a section's name");
            if kind.starts_with("uprobe") || kind.starts_with("uretprobe") {
                let code = section.data_range(symbol.address(), symbol.size());
                let code = code.ok().flatten().expect("a function's code");
                assert!(
                    code.chunks(TAIL_CALL.len()).any(|instruction| instruction == TAIL_CALL),
                    "{:?} in {architecture}.o has no tail call",
                    symbol.name()
                );
                programs += 1;
            }
        }
        assert!(programs > 0, "{architecture}.o has no uprobe programs");
    }
}
