//! Decides from a file's symbols which of its functions are an allocator's.

use memleak_common::cookie::Role;

use super::ProbeOptions;
use super::allocators::{
    ALLOCATORS, Allocator, Family, OPERATORS, REDIS_SIGN, REDIS_WRAPPERS, STANDARD, Signature,
    UNKNOWN, members,
};
use crate::elf::file::{Elf, Symbol, SymbolKind, Symbols};

/// The dynamic loader's hook for debuggers.
pub const LOADER_HOOK: &str = "_dl_debug_state";

#[derive(Clone)]
pub struct Function {
    pub name: String,
    pub symbol: Symbol,
    pub signature: Signature,
    /// `None` for a user's pool.
    pub allocator: Option<&'static Allocator>,
    /// It is the program's own, and only matters if the allocator was inlined into it.
    pub is_wrapper: bool,
}

impl Function {
    /// `None` if nothing is known of how it works inside.
    pub fn known_allocator(&self) -> Option<&'static Allocator> {
        self.allocator.filter(|allocator| allocator.name != UNKNOWN.name)
    }
}

/// Every name that [`find`] may ask for.
pub fn names(options: &ProbeOptions) -> Vec<String> {
    let mut names: Vec<String> = vec![LOADER_HOOK.into(), REDIS_SIGN.into()];
    for (allocator, prefix) in prefixed(options) {
        names.extend(spelled(prefix, allocator.functions).map(|(name, _)| name));
    }
    for allocator in ALLOCATORS {
        names.extend(allocator.signs.iter().chain(allocator.aliases).map(|&sign| sign.into()));
        names.extend(spelled("", allocator.unprefixed).map(|(name, _)| name));
    }
    names.extend(spelled("", &[STANDARD, OPERATORS, REDIS_WRAPPERS]).map(|(name, _)| name));
    names.extend(options.pools.iter().flat_map(|pool| pool.names().map(String::from)));
    names
}

/// One function for each address, under the name that a programmer is likeliest to know.
pub fn find(elf: &Elf, symbols: &Symbols, options: &ProbeOptions) -> Vec<Function> {
    let lookup = Lookup { elf, symbols };
    let prefixed: Vec<_> = prefixed(options)
        .into_iter()
        .flat_map(|(allocator, prefix)| lookup.family(allocator, prefix, allocator.functions))
        .collect();

    let pools = options.pools.iter().flat_map(|pool| pool.functions.iter().cloned());
    let mut functions = lookup.defined(pools, None);
    let mut owner = prefixed.first().and_then(|function| function.allocator);
    if options.prefix.is_none()
        && let Some(allocator) = lookup.owner_of_malloc(&prefixed)
    {
        let standard = lookup.family(allocator, "", &[&[STANDARD], allocator.unprefixed].concat());
        owner = if standard.is_empty() { owner } else { Some(allocator) };
        functions.extend(standard);
    }
    // Without an allocator beside them, the operators are the C++ library's, which call malloc.
    if owner.is_some() {
        functions.extend(lookup.defined(spelled("", &[OPERATORS]), owner));
    }
    functions.extend(prefixed);
    if owner.is_some() && symbols.contains_key(REDIS_SIGN) {
        let wrappers = lookup.defined(spelled("", &[REDIS_WRAPPERS]), owner);
        functions.extend(wrappers.into_iter().map(|it| Function { is_wrapper: true, ..it }));
    }

    let mut addresses = rustc_hash::FxHashSet::default();
    functions.retain(|function| addresses.insert(function.symbol.address));
    functions
}

/// The prefixes to try, each with the allocator that it stands for.
fn prefixed(options: &ProbeOptions) -> Vec<(&'static Allocator, &str)> {
    let known = ALLOCATORS
        .iter()
        .flat_map(|allocator| allocator.prefixes.iter().map(move |&prefix| (allocator, prefix)));
    match options.prefix.as_deref() {
        None => known.collect(),
        Some(chosen) => {
            vec![known.into_iter().find(|&(_, it)| it == chosen).unwrap_or((&UNKNOWN, chosen))]
        }
    }
}

fn spelled(prefix: &str, families: &[Family]) -> impl Iterator<Item = (String, Signature)> {
    let members = families.iter().flat_map(|&family| members(family));
    members.map(move |(name, signature)| (format!("{prefix}{name}"), signature))
}

struct Lookup<'a> {
    elf: &'a Elf,
    symbols: &'a Symbols,
}

impl Lookup<'_> {
    fn defined(
        &self,
        wanted: impl Iterator<Item = (String, Signature)>,
        allocator: Option<&'static Allocator>,
    ) -> Vec<Function> {
        let define = |(name, signature)| {
            let symbol = *self.symbols.get(&name)?;
            (symbol.kind == SymbolKind::Function && self.elf.code_from(symbol.address).is_some())
                .then_some(Function { name, symbol, signature, allocator, is_wrapper: false })
        };
        wanted.filter_map(define).collect()
    }

    /// Nothing, unless there is both a `malloc` of some sort and a way to free: either name alone
    /// may be any function's. But a static program that never frees has only a sign to vouch for it.
    fn family(
        &self,
        allocator: &'static Allocator,
        prefix: &str,
        families: &[Family],
    ) -> Vec<Function> {
        let functions = self.defined(spelled(prefix, families), Some(allocator));
        let whole = functions.iter().any(|it| it.name[prefix.len()..].starts_with("malloc"))
            && (self.has_sign(allocator)
                || allocator.aliases.iter().any(|&alias| self.symbols.contains_key(alias))
                || functions.iter().any(|it| it.signature.role == Role::Free));
        if whole { functions } else { Vec::new() }
    }

    fn has_sign(&self, allocator: &Allocator) -> bool {
        allocator.signs.iter().any(|&sign| self.symbols.contains_key(sign))
    }

    fn owner_of_malloc(&self, prefixed: &[Function]) -> Option<&'static Allocator> {
        let malloc = self.symbols.get("malloc")?;
        let alias = prefixed.iter().find(|function| function.symbol.address == malloc.address);
        let is_malloc =
            |&name: &&str| self.symbols.get(name).is_some_and(|it| it.address == malloc.address);
        // An allocator that is here under a prefix has left the plain name to someone else.
        let has_prefix = |allocator: &Allocator| {
            prefixed.iter().any(|it| it.allocator.is_some_and(|it| it.name == allocator.name))
        };
        let known = alias
            .and_then(|alias| alias.allocator)
            .or_else(|| ALLOCATORS.iter().find(|it| it.aliases.iter().any(is_malloc)))
            .or_else(|| ALLOCATORS.iter().find(|it| self.has_sign(it) && !has_prefix(it)));
        // glibc's loader has stand-ins of its own, for the time before the C library is there.
        let plausible = malloc.global && !self.symbols.contains_key(LOADER_HOOK);
        known.or(plausible.then_some(&UNKNOWN))
    }
}
