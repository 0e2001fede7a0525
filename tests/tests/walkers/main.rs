//! The walkers of jemalloc, tcmalloc, mimalloc and musl, on the real allocators, and the reader of
//! core files, on real cores. Nothing here runs memleak itself. `docs/internals/allocator-layouts.md` says how
//! to test another build of an allocator.

mod agreement;
mod allocator;
mod cores;
mod damage;
mod servers;

macro_rules! tests {
    ($allocator:ident: $($module:ident::$test:ident),*) => {$(
        #[test]
        fn $test() {
            crate::$module::$test(crate::allocator::$allocator);
        }
    )*};
}

macro_rules! for_each {
    ($($name:ident: $allocator:ident $(, $module:ident::$test:ident)*;)*) => {$(
        mod $name {
            tests!($allocator:
                agreement::agrees_when_quiet,
                agreement::counts_planted_blocks_exactly,
                cores::counts_the_same_in_the_kernels_core
                $(, $module::$test)*
            );
        }
    )*};
}

for_each! {
    jemalloc: JEMALLOC, agreement::agrees_while_threads_churn, damage::survives_damage;
    tcmalloc: TCMALLOC, agreement::agrees_while_threads_churn, damage::survives_damage;
    mimalloc: MIMALLOC, agreement::agrees_while_threads_churn, damage::survives_damage;
    musl: MUSL, agreement::agrees_while_threads_churn, damage::survives_damage;
    static_jemalloc: STATIC_JEMALLOC;
    static_tcmalloc: STATIC_TCMALLOC;
    static_musl: STATIC_MUSL;
}
