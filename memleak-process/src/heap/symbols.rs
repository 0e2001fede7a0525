//! The names of globals and functions, which the caller looks up.

use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol {
    /// Its addresses in the process. If its size is unknown, up to the address that was asked for.
    pub range: Range<u64>,
    /// Demangled.
    pub name: String,
}

pub trait Symbols {
    /// The variables and functions that contain any of the sorted `addresses`, in any order.
    /// Called at most once for each count.
    fn containing(&mut self, addresses: &[u64]) -> Vec<Symbol>;
}

/// For a caller that has no names. Classes are named all the same.
pub struct NoSymbols;

impl Symbols for NoSymbols {
    fn containing(&mut self, _: &[u64]) -> Vec<Symbol> {
        Vec::new()
    }
}

/// The answer to one batch of addresses.
pub struct SymbolTable(Vec<Symbol>);

impl SymbolTable {
    pub fn ask(symbols: &mut dyn Symbols, mut addresses: Vec<u64>) -> Self {
        addresses.sort_unstable();
        addresses.dedup();
        let mut found = if addresses.is_empty() { vec![] } else { symbols.containing(&addresses) };
        found.sort_unstable_by_key(|symbol| (symbol.range.start, symbol.range.end));
        Self(found)
    }

    pub fn at(&self, address: u64) -> Option<&Symbol> {
        let before = &self.0[..self.0.partition_point(|symbol| symbol.range.start <= address)];
        before.last().filter(|symbol| symbol.range.contains(&address))
    }
}
