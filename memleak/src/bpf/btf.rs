//! What the running kernel says of itself: the ids of its functions, and where it keeps the few
//! fields that the probes read. rustc emits no CO-RE relocations, so the offsets are looked up here
//! and passed in as constants.

use anyhow::{Context, Result, bail};
use memleak_common::config::KernelOffsets;

use crate::machine::THREAD_POINTER;

const PATH: &str = "/sys/kernel/btf/vmlinux";
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const FUNCTION: u32 = 12;

/// A kernel function's place among the types.
#[derive(Clone, Copy)]
pub struct FunctionId(pub u32);

fn read() -> Result<Vec<u8>> {
    std::fs::read(PATH).with_context(|| {
        format!("cannot read {PATH}; memleak needs /sys mounted and a kernel built with CONFIG_DEBUG_INFO_BTF")
    })
}

fn parse(bytes: &[u8]) -> Result<Btf<'_>> {
    Btf::parse(bytes).with_context(|| format!("{PATH} is not BTF that memleak can read"))
}

pub fn function_ids(names: &[String]) -> Result<Vec<FunctionId>> {
    let bytes = read()?;
    let btf = parse(&bytes)?;
    let id = |name: &String| {
        let index = btf.position(FUNCTION, name).with_context(|| format!("{PATH} lacks {name}"))?;
        Ok(FunctionId(index as u32 + 1))
    };
    names.iter().map(id).collect()
}

pub fn kernel_offsets() -> Result<KernelOffsets> {
    let bytes = read()?;
    let btf = parse(&bytes)?;
    let missing = |what: String| format!("this kernel is not supported: its BTF has no {what}");
    let named = |name| btf.find(name).with_context(|| missing(format!("struct {name}")));
    let field = |name, member| {
        btf.offset(named(name)?, member).with_context(|| missing(format!("{name}.{member}")))
    };
    Ok(KernelOffsets {
        task_group_leader: field("task_struct", "group_leader")?,
        task_thread_pid: field("task_struct", "thread_pid")?,
        task_signal: field("task_struct", "signal")?,
        task_exit_code: field("task_struct", "exit_code")?,
        task_pagefault_disabled: field("task_struct", "pagefault_disabled")?,
        task_thread_pointer: field("task_struct", "thread")?
            + field("thread_struct", THREAD_POINTER)?,
        signal_live: field("signal_struct", "live")?,
        pid_level: field("pid", "level")?,
        pid_numbers: field("pid", "numbers")?,
        upid_size: named("upid")?.size,
        upid_namespace: field("upid", "ns")?,
        cache_object_size: field("kmem_cache", "object_size")?,
    })
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    /// Members' offsets share their word with a bit-field's width.
    has_bit_fields: bool,
    size: u32,
    trailer: &'a [u8],
}

struct Btf<'a> {
    /// A type's id is one more than its index.
    types: Vec<Type<'a>>,
    strings: &'a [u8],
}

fn word(bytes: &[u8], index: usize) -> Result<u32> {
    let bytes =
        bytes.get(4 * index..).and_then(|rest| rest.first_chunk()).context("it is cut short")?;
    Ok(u32::from_ne_bytes(*bytes))
}

impl<'a> Btf<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self> {
        let section = |index| -> Result<&'a [u8]> {
            let start = word(bytes, 1)? as usize + word(bytes, index)? as usize;
            bytes
                .get(start..start + word(bytes, index + 1)? as usize)
                .context("a section lies outside it")
        };
        let (mut rest, mut types) = (section(2)?, Vec::new());
        while !rest.is_empty() {
            let info = word(rest, 1)?;
            let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
            let length = match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 4,
                3 => 12,
                6 | 13 => 8 * count,
                STRUCT | UNION | 15 | 19 => 12 * count,
                // Kinds newer than these describe code, and follow the kernel's structs.
                _ if !types.is_empty() => break,
                _ => bail!("it begins with the unknown kind {kind}"),
            };
            let trailer = rest.get(12..12 + length).context("it is cut short")?;
            types.push(Type {
                name: word(rest, 0)?,
                kind,
                has_bit_fields: info >> 31 != 0,
                size: word(rest, 2)?,
                trailer,
            });
            rest = &rest[12 + length..];
        }
        Ok(Self { types, strings: section(4)? })
    }

    fn is_named(&self, offset: u32, name: &str) -> bool {
        let text =
            self.strings.get(offset as usize..).and_then(|text| text.strip_prefix(name.as_bytes()));
        text.is_some_and(|rest| rest.first() == Some(&0))
    }

    fn position(&self, kind: u32, name: &str) -> Option<usize> {
        self.types.iter().position(|found| found.kind == kind && self.is_named(found.name, name))
    }

    fn find(&self, name: &str) -> Option<Type<'a>> {
        self.position(STRUCT, name).map(|index| self.types[index])
    }

    /// In bytes, looking into anonymous members too.
    fn offset(&self, parent: Type, wanted: &str) -> Option<u32> {
        parent.trailer.chunks(12).find_map(|member| {
            let [name, id, bits] = [0, 1, 2].map(|index| word(member, index).unwrap_or(0));
            let offset = if parent.has_bit_fields { bits & 0xff_ffff } else { bits } / 8;
            if name != 0 {
                return self.is_named(name, wanted).then_some(offset);
            }
            let inner = self
                .types
                .get((id as usize).checked_sub(1)?)
                .filter(|t| matches!(t.kind, STRUCT | UNION))?;
            Some(offset + self.offset(*inner, wanted)?)
        })
    }
}
