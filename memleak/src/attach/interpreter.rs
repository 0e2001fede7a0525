//! Describing a process's interpreter to the probes.

use memleak_common::source::Interpreter;
use memleak_process::elf::InterpreterCode;
use memleak_process::memory::Memory;
use memleak_process::runtime::Exports;
use memleak_process::runtime::tracing::Tracing;

/// The interpreter that one file has.
pub struct FileInterpreter {
    pub tracing: &'static Tracing,
    pub code: InterpreterCode,
}

impl FileInterpreter {
    /// For a process that has the file's code at `bias`. `None` while the file is only half mapped.
    pub fn describe(&self, memory: &dyn Memory, bias: u64) -> Result<Option<Interpreter>, String> {
        let described = (self.tracing.describe)(memory, &Exports::read(memory));
        let Some(mut interpreter) = described.map_err(|why| why.reason())? else {
            return Ok(None);
        };
        for (place, piece) in interpreter.eval_loop.iter_mut().zip(&self.code.eval_loop) {
            *place = [piece.start, piece.end].map(|address| address.wrapping_add(bias));
        }
        Ok(Some(interpreter))
    }
}
