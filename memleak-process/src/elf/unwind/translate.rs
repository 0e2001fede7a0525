//! Runs an FDE's instructions and boils each of its rows down to a [`Rule`].

use gimli::constants::{DW_OP_breg0, DW_OP_deref, DW_OP_lit0, DW_OP_plus_uconst};
use gimli::{
    CfaRule, LittleEndian, Reader as _, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindExpression, UnwindTableRow,
};
use memleak_common::unwind::{Kind, Rule};

use super::eh_frame::{Entries, Entry, Reader};
use crate::elf::arch::Arch;

const UNSUPPORTED: Rule = Rule::bare(Kind::Unsupported);

/// Smaller than gimli's own, since each `DW_CFA_remember_state` copies the rules.
pub struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 48];
    type Stack = Box<[UnwindTableRow<usize, Self>; 8]>;
}

pub struct Translator<'a> {
    arch: &'a Arch,
    entries: &'a Entries<'a>,
}

impl<'a> Translator<'a> {
    pub fn new(arch: &'a Arch, entries: &'a Entries<'a>) -> Self {
        Self { arch, entries }
    }

    /// Gives `emit` each rule of the entry, with the address where it starts to hold.
    pub fn run(
        &self,
        entry: &Entry,
        context: &mut UnwindContext<usize, Storage>,
        mut emit: impl FnMut(u32, Rule),
    ) {
        let mut reached = entry.code.start;
        let mut evaluate = || -> gimli::Result<()> {
            let parsed = self.entries.parse(entry)?;
            if parsed.is_signal_trampoline() {
                emit(reached, Rule::bare(Kind::Signal));
                return Ok(());
            }
            let return_address = parsed.cie().return_address_register();
            let mut table = parsed.rows(&self.entries.section, &self.entries.bases, context)?;
            while reached < entry.code.end
                && let Some(row) = table.next_row()?
            {
                emit(reached, self.rule(row, return_address).unwrap_or(UNSUPPORTED));
                reached = row.end_address().clamp(reached.into(), entry.code.end.into()) as u32;
            }
            Ok(())
        };
        if evaluate().is_err() {
            emit(reached, UNSUPPORTED);
        }
    }

    fn rule(&self, row: &UnwindTableRow<usize, Storage>, return_address: Register) -> Option<Rule> {
        let (sp, fp) = (self.arch.dwarf.stack_pointer, self.arch.dwarf.frame_pointer);
        let ra_slot = match row.register(return_address) {
            Some(RegisterRule::Undefined) => return Some(Rule::bare(Kind::End)),
            Some(RegisterRule::Offset(offset)) => slot(offset)?,
            None | Some(RegisterRule::SameValue) if self.arch.call_pushes == 0 => 0,
            _ => return None,
        };
        let (kind, offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } if register == sp => (Kind::Sp, offset),
            CfaRule::RegisterAndOffset { register, offset } if register == fp => (Kind::Fp, offset),
            CfaRule::RegisterAndOffset { .. } => return None,
            CfaRule::Expression(expression) => self.cfa_expression(expression)?,
        };
        let fp_slot = match (row.register(fp), kind) {
            (Some(RegisterRule::Expression(saved_at)), Kind::FpDeref) => {
                (self.register_plus(saved_at)? == (fp, 0, &[])).then_some(0)?
            }
            (_, Kind::FpDeref) => return None,
            (None | Some(RegisterRule::SameValue | RegisterRule::Undefined), _) => 0,
            (Some(RegisterRule::Offset(offset)), _) => slot(offset)?,
            _ => return None,
        };
        Rule::new(kind, offset, fp_slot, ra_slot)
    }

    /// The three expressions that compilers, linkers and OpenSSL write.
    fn cfa_expression(&self, expression: UnwindExpression<usize>) -> Option<(Kind, i64)> {
        const DEREF: u8 = DW_OP_deref.0;
        const PLUS: u8 = DW_OP_plus_uconst.0;
        let (register, offset, rest) = self.register_plus(expression)?;
        let from_sp = register == self.arch.dwarf.stack_pointer;
        match *rest {
            [DEREF] if register == self.arch.dwarf.frame_pointer => Some((Kind::FpDeref, offset)),
            [DEREF, PLUS, 8] if from_sp => Some((Kind::SpDeref, offset)),
            // + ((rip & 15) >= literal) << 3
            [0x80, 0, 0x3f, 0x1a, literal @ 0x30..=0x3f, 0x2a, 0x33, 0x24, 0x22]
                if from_sp && offset == 8 =>
            {
                Some((Kind::Plt, (literal - DW_OP_lit0.0).into()))
            }
            _ => None,
        }
    }

    /// Splits an expression that starts with `DW_OP_bregN offset`.
    fn register_plus(
        &self,
        expression: UnwindExpression<usize>,
    ) -> Option<(Register, i64, &'a [u8])> {
        let (operation, operands) =
            expression.get(&self.entries.section).ok()?.0.slice().split_first()?;
        let register = operation.checked_sub(DW_OP_breg0.0).filter(|&number| number < 32)?;
        let mut operands = Reader::new(operands, LittleEndian);
        Some((Register(register.into()), operands.read_sleb128().ok()?, operands.slice()))
    }
}

fn slot(offset: i64) -> Option<i16> {
    i16::try_from(offset / 8).ok().filter(|&slot| slot != 0 && offset % 8 == 0)
}
