//! What a file's headers tell, and the files that are refused.

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::fixture::{ARM_GLIBC, GLIBC, compile, in_memory};
use memleak_process::elf::{Binary, Foreign, ProbeOptions};
use memleak_process::procfs::code::{self, CodeKind};

fn refusal(file: File) -> anyhow::Error {
    Binary::open(file).err().expect("the file was accepted")
}

#[test]
fn the_mark_is_where_the_bias_says_in_each_mapped_file() {
    let tid = memleak_process::procfs::process::own_pid();
    let memory = File::open("/proc/self/mem").unwrap();
    let mut checked = 0;
    for code in code::list(tid).unwrap() {
        let CodeKind::File { path, .. } = &code.origin else { continue };
        let binary = Binary::open(File::open(path).unwrap()).unwrap();
        let bias = binary.bias(code.addresses.start, code.file_offset).unwrap();
        let (address, word) = binary.mark().unwrap();
        let mut loaded = [0; 8];
        memory.read_exact_at(&mut loaded, bias.wrapping_add(address)).unwrap();
        assert_eq!(loaded, word.to_le_bytes());
        assert_eq!(loaded, binary.build_id().unwrap()[..8]);
        assert!(binary.extent().unwrap().contains(&(code.addresses.start - bias)));
        checked += 1;
    }
    assert!(checked >= 2);
}

#[test]
fn a_fixed_address_program_without_a_build_id_has_no_bias_and_still_a_mark() {
    let program = compile("gcc", "c", "-no-pie -Wl,--build-id=none", "int main() {}");
    let code = *program.elf.code_segments().next().unwrap();
    let binary = Binary::open(File::open(&program.path).unwrap()).unwrap();
    assert_eq!(binary.bias(code.address, code.offset), Some(0));
    assert_eq!(binary.bias(code.address, 1 << 30), None);
    assert!(binary.build_id().is_none() && binary.mark().is_some_and(|(_, word)| word != 0));
}

#[test]
fn what_cannot_be_read_is_refused_with_the_reason() {
    let whole = std::fs::read(GLIBC).unwrap();
    let patched = |at: usize, byte| {
        let mut bytes = whole.clone();
        bytes[at] = byte;
        in_memory(&bytes)
    };
    for (file, reason, foreign) in [
        (File::open("/dev/zero").unwrap(), "not a regular file", false),
        (in_memory(b""), "not an ELF file", false),
        (in_memory(b"#!/bin/sh\n"), "not an ELF file", false),
        (in_memory(&whole[..100]), "cut short", false),
        (patched(57, 0xff), "too many program headers", false),
        (patched(4, 1), "32-bit", true),
        (patched(18, 243), "another processor", true),
        (File::open(ARM_GLIBC).unwrap(), "built for aarch64", true),
    ] {
        let error = refusal(file);
        assert!(error.to_string().contains(reason) && error.is::<Foreign>() == foreign, "{error}");
    }
}

#[test]
fn a_file_that_shrinks_after_it_was_opened_gives_errors() {
    let binary = Binary::open(in_memory(&std::fs::read(GLIBC).unwrap())).unwrap();
    binary.file().set_len(4096).unwrap();
    let options = ProbeOptions { prefix: None, pools: Vec::new(), return_probes: true };
    assert!(binary.unwind_rows().is_err() && binary.probes(&options, || None).is_err());
}
