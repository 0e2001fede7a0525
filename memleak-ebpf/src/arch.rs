//! What differs between machines: where registers are saved, and how calls return.

use aya_ebpf::helpers::{bpf_get_current_task_btf, bpf_task_pt_regs};
use memleak_common::cookie::Register;
use memleak_common::event::Syscall;
use memleak_common::unwind::{Registers, SignalFrame};

use crate::memory;

#[cfg(bpf_target_arch = "x86_64")]
mod machine {
    pub const SIGNAL_FRAME: super::SignalFrame = super::SignalFrame::X86_64;
    pub const PC: usize = 16;
    pub const FLAGS: usize = 18;
    pub const SP: usize = 19;
    pub const FP: usize = 4;
    pub const LR: Option<usize> = None;
    pub const RESULT: usize = 10;
    /// rdi, rax, rsi.
    pub const USUAL: [usize; 3] = [14, 10, 13];
    pub const SYSCALL_NUMBER: usize = 15;
    pub const SYSCALL_ARGUMENTS: [usize; 4] = [14, 13, 12, 7];
    /// mmap, munmap, mremap, brk.
    pub const SYSCALLS: [u32; 4] = [9, 11, 25, 12];
    pub const CODE_ADDRESS: u64 = u64::MAX;
}

#[cfg(bpf_target_arch = "aarch64")]
mod machine {
    pub const SIGNAL_FRAME: super::SignalFrame = super::SignalFrame::AARCH64;
    pub const PC: usize = 32;
    pub const FLAGS: usize = 33;
    pub const SP: usize = 31;
    pub const FP: usize = 29;
    pub const LR: Option<usize> = Some(30);
    pub const RESULT: usize = 0;
    pub const USUAL: [usize; 2] = [0, 1];
    pub const SYSCALL_NUMBER: usize = 35;
    /// The first is `orig_x0`, since the result has replaced `x0`.
    pub const SYSCALL_ARGUMENTS: [usize; 4] = [34, 1, 2, 3];
    /// mmap, munmap, mremap, brk.
    pub const SYSCALLS: [u32; 4] = [222, 215, 216, 214];
    /// Pointer authentication signs a return address in the bits above these.
    pub const CODE_ADDRESS: u64 = (1 << 48) - 1;
}

pub use machine::{CODE_ADDRESS, SIGNAL_FRAME};

#[inline(always)]
pub fn syscall(number: u32) -> Option<Syscall> {
    let [mmap, munmap, mremap, brk] = machine::SYSCALLS;
    if number == mmap {
        Some(Syscall::Mmap)
    } else if number == munmap {
        Some(Syscall::Munmap)
    } else if number == mremap {
        Some(Syscall::Mremap)
    } else if number == brk {
        Some(Syscall::Brk)
    } else {
        None
    }
}

/// The current thread's user-mode `pt_regs`.
#[derive(Clone, Copy)]
pub struct Saved(*const u64);

impl Saved {
    /// The context of a uprobe is its `pt_regs`.
    #[inline(always)]
    pub fn of_probe(context: *mut core::ffi::c_void) -> Self {
        Self(context.cast())
    }

    /// As they were when the thread entered the kernel.
    #[inline(always)]
    pub fn of_task() -> Self {
        // SAFETY: both helpers accept any running task, and the second returns its `pt_regs`.
        Self(unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) } as *const u64)
    }

    /// The verifier allows a direct load only at a constant index.
    #[inline(always)]
    fn at(self, index: usize) -> u64 {
        // SAFETY: every index used is one of `machine`'s, which lie within `pt_regs`.
        unsafe { self.0.add(index).read_volatile() }
    }

    /// Arguments are nearly always in one of a few registers, which are read without a helper.
    #[inline(always)]
    pub fn get(self, register: Register) -> u64 {
        let index = usize::from(register.0);
        let mut usual = machine::USUAL.into_iter().map(|usual| (usual, self.at(usual)));
        let found = usual.find(|&(usual, _)| usual == index);
        found.map_or_else(|| memory::kernel(self.0.wrapping_add(index)), |(_, value)| value)
    }

    #[inline(always)]
    pub fn pc(self) -> u64 {
        self.at(machine::PC)
    }

    #[inline(always)]
    pub fn sp(self) -> u64 {
        self.at(machine::SP)
    }

    #[inline(always)]
    pub fn flags(self) -> u64 {
        self.at(machine::FLAGS)
    }

    #[inline(always)]
    pub fn result(self) -> u64 {
        self.at(machine::RESULT)
    }

    #[inline(always)]
    pub fn syscall_number(self) -> u32 {
        // SAFETY: the field lies within `pt_regs`; on both machines its low half comes first.
        unsafe { self.0.add(machine::SYSCALL_NUMBER).cast::<u32>().read_volatile() }
    }

    #[inline(always)]
    pub fn syscall_arguments(self) -> [u64; 4] {
        let [a, b, c, d] = machine::SYSCALL_ARGUMENTS;
        [self.at(a), self.at(b), self.at(c), self.at(d)]
    }

    #[inline(always)]
    pub fn for_unwinding(self) -> Registers {
        let lr = machine::LR.map_or(0, |index| self.at(index));
        Registers { pc: self.pc(), sp: self.sp(), fp: self.at(machine::FP), lr }
    }

    /// Where the current function will return to, at its start or at an exit.
    #[inline(always)]
    pub fn return_address(self, caller_sp: u64) -> u64 {
        match machine::LR {
            Some(index) => self.at(index) & CODE_ADDRESS,
            None => memory::user(caller_sp.wrapping_sub(8)),
        }
    }
}

/// Where a call further up the stack will return to. A machine with a link register keeps that in
/// no fixed place.
#[inline(always)]
pub fn saved_return_address(caller_sp: u64) -> Option<u64> {
    machine::LR.is_none().then(|| memory::user(caller_sp.wrapping_sub(8)))
}
