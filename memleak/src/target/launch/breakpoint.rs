//! A breakpoint on the entry point of our own stopped child.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

use crate::machine;

pub struct Breakpoint {
    pid: Pid,
    memory: File,
    address: u64,
    original: [u8; machine::TRAP.len()],
}

impl Breakpoint {
    pub fn at_entry(pid: Pid) -> Result<Self> {
        let process = procfs::process::Process::new(pid.as_raw_pid())?;
        let address =
            *process.auxv()?.get(&libc::AT_ENTRY).context("it is not a 64-bit program")?;
        let memory = File::options()
            .read(true)
            .write(true)
            .open(format!("/proc/{}/mem", pid.as_raw_pid()))?;
        let mut original = machine::TRAP;
        memory.read_exact_at(&mut original, address)?;
        memory.write_all_at(&machine::TRAP, address)?;
        Ok(Self { pid, memory, address, original })
    }

    /// Once it has been hit: puts the instruction back, and the child before it.
    pub fn remove(self) -> Result<()> {
        // SAFETY: the struct holds only integers.
        let mut registers: libc::user_regs_struct = unsafe { std::mem::zeroed() };
        self.transfer(libc::PTRACE_GETREGSET, &mut registers)?;
        let pc = machine::pc(&mut registers);
        ensure!(
            pc.wrapping_sub(self.address) <= machine::TRAP.len() as u64,
            "a library trapped or ran another program before it began; start it yourself and use -p"
        );
        *pc = self.address;
        self.memory.write_all_at(&self.original, self.address)?;
        Ok(self.transfer(libc::PTRACE_SETREGSET, &mut registers)?)
    }

    fn transfer(
        &self,
        request: libc::c_uint,
        registers: &mut libc::user_regs_struct,
    ) -> io::Result<()> {
        let mut buffer =
            libc::iovec { iov_len: size_of_val(registers), iov_base: (&raw mut *registers).cast() };
        // SAFETY: the kernel reads or writes at most the stated length of `registers`.
        match unsafe {
            libc::ptrace(
                request,
                self.pid.as_raw_pid(),
                libc::NT_PRSTATUS as usize,
                &raw mut buffer,
            )
        } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }
}
