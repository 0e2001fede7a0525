//! The decoder of arm64 instructions.

use memleak_common::cookie::Register;
use memleak_process::elf::internals::{Code, Effect, Flow, Target};

use crate::fixture::{self, ARM_GLIBC};

const SP: Register = Register(31);

fn register(name: &str) -> Option<Register> {
    let number = name.strip_prefix(['x', 'w']).and_then(|number| number.parse().ok());
    number.map(Register).or((name == "sp").then_some(SP))
}

fn number(text: &str) -> Option<i64> {
    let text = text.strip_prefix('#')?;
    text.strip_prefix("0x").map_or(text.parse().ok(), |hex| i64::from_str_radix(hex, 16).ok())
}

#[test]
fn the_decoder_agrees_with_objdump() {
    let elf = fixture::open(ARM_GLIBC);
    let code = Code::new(&elf);
    for (address, text) in fixture::disassemble(&elf, ARM_GLIBC).iter().step_by(3) {
        let it = code.at(*address).unwrap();
        let text = text.split(['<', '/']).next().unwrap();
        let words: Vec<_> =
            text.split([' ', '\t', ',', '[', ']', '!']).filter(|it| !it.is_empty()).collect();
        let (mnemonic, last) = (words[0], words[words.len() - 1]);
        let operand = |index: usize| words.get(index).and_then(|word| register(word));
        let context = format!("{address:#x} {text}: {it:?}");

        match it.flow {
            Flow::Branch(to, _)
            | Flow::Jump(Target::Address(to))
            | Flow::Call(Target::Address(to)) => {
                assert_eq!(format!("{to:x}"), last, "{context}");
            }
            Flow::Next => {
                let branches = ["b", "bl", "br", "blr", "ret", "cbz", "cbnz", "tbz", "tbnz"];
                assert!(!branches.contains(&mnemonic.split('.').next().unwrap()), "{context}");
                let only_reads =
                    ["st", "cmp", "cmn", "ccm", "tst"].iter().any(|it| mnemonic.starts_with(it));
                let written =
                    [operand(1).filter(|_| !only_reads), operand(2).filter(|_| mnemonic == "ldp")];
                assert!(
                    written.into_iter().flatten().all(|to| it.writes.contains(to)),
                    "{context}"
                );
                assert!(
                    !mnemonic.starts_with("st") || it.stores || text.contains("[sp"),
                    "{context}"
                );
            }
            _ => {}
        }
        if let Effect::Copy { to, from } = it.effect {
            assert_eq!((operand(1), operand(2)), (Some(to), Some(from)), "{context}");
            assert!(mnemonic == "mov" && !text.contains('w') || last == "#0x0", "{context}");
        }
        let change = match words[..] {
            _ if text.contains("[sp], ") || text.contains("[sp, ") && text.contains('!') => {
                number(last)
            }
            ["add", "sp", "sp", amount] => number(amount),
            ["sub", "sp", "sp", amount] => number(amount).map(|amount| -amount),
            [_, "sp", ..] => continue,
            _ => Some(0),
        };
        assert!(it.stack_change.is_none() || it.stack_change == change, "{context}");
    }
}
