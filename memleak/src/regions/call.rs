//! What a mapping call did to the address space, from its arguments and its result.

use memleak_common::event::{MappingCall, Syscall};
use rustix::param::page_size;

use super::ranges::Span;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Map(Mapped),
    Unmap(Span),
    /// The start of `from` is now at the start of `to`.
    Remap {
        from: Span,
        to: Span,
        /// `from` stays mapped, though its pages have left.
        keeps_source: bool,
    },
    Break {
        /// Rounded up to a page, as the segment is.
        end: u64,
        /// Otherwise the call failed or only asked, and `end` is where the break already was.
        moved: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapped {
    pub span: Span,
    pub file: bool,
    pub accessible: bool,
    /// It was free to replace what was there. Otherwise the kernel found the place empty.
    pub overlays: bool,
}

impl Effect {
    pub fn of(call: &MappingCall) -> Self {
        let page = page_size() as u64;
        let [address, length, third, flags] = call.arguments;
        let flag = |bit: i32| flags & bit as u64 != 0;
        match call.syscall {
            Syscall::Mmap => {
                let unit = if flag(libc::MAP_HUGETLB) { huge_page_size(flags) } else { page };
                let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
                Self::Map(Mapped {
                    span: span(call.result, length, unit),
                    file: !flag(libc::MAP_ANONYMOUS),
                    accessible: third & access as u64 != 0,
                    overlays: flag(libc::MAP_FIXED),
                })
            }
            Syscall::Munmap => Self::Unmap(span(address, length, page)),
            Syscall::Mremap => Self::Remap {
                from: span(address, length, page),
                to: span(call.result, third, page),
                keeps_source: flag(libc::MREMAP_DONTUNMAP),
            },
            Syscall::Brk => {
                Self::Break { end: span(0, call.result, page).end, moved: call.result == address }
            }
        }
    }
}

fn span(start: u64, length: u64, unit: u64) -> Span {
    start..start.saturating_add(length.checked_next_multiple_of(unit).unwrap_or(u64::MAX))
}

/// The flags hold its logarithm, or 0 for the default: what one page table covers.
fn huge_page_size(flags: u64) -> u64 {
    match flags >> libc::MAP_HUGE_SHIFT & libc::MAP_HUGE_MASK as u64 {
        0 => (page_size() as u64).pow(2) / 8,
        logarithm => 1 << logarithm,
    }
}
