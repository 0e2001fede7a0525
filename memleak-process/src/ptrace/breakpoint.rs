//! A breakpoint on the entry point of our own stopped child.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};

use super::registers::{PROGRAM_COUNTER, TRAP};
use super::tracee::Tracee;

pub struct Breakpoint {
    tracee: Tracee,
    memory: File,
    address: u64,
    original: [u8; TRAP.len()],
}

impl Breakpoint {
    pub fn at_entry(tracee: Tracee) -> Result<Self> {
        let process = procfs::process::Process::new(tracee.0.cast_signed())?;
        let address =
            *process.auxv()?.get(&libc::AT_ENTRY).context("it is not a 64-bit program")?;
        let memory =
            File::options().read(true).write(true).open(format!("/proc/{}/mem", tracee.0))?;
        let mut original = TRAP;
        memory.read_exact_at(&mut original, address)?;
        memory.write_all_at(&TRAP, address)?;
        Ok(Self { tracee, memory, address, original })
    }

    /// Once it has been hit: puts the instruction back, and the child before it.
    pub fn remove(self) -> Result<()> {
        let mut registers = self.tracee.registers(libc::NT_PRSTATUS)?;
        let pc = registers.get_mut(PROGRAM_COUNTER).context("it is not a 64-bit program")?;
        ensure!(
            pc.wrapping_sub(self.address) <= TRAP.len() as u64,
            "a library trapped or ran another program before it began; start it yourself and use -p"
        );
        *pc = self.address;
        self.memory.write_all_at(&self.original, self.address)?;
        Ok(self.tracee.set_registers(libc::NT_PRSTATUS, &mut registers)?)
    }
}
