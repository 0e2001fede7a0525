//! Perl, as the probes see it.

use memleak_common::source::{self, Language, perl as probes};
use memleak_report::model::Runtime;
use zerocopy::FromZeros;

use super::interpreter::{self, Interpreter};
use super::layout::*;
use super::values::{Head, Values};
use crate::memory::Memory;
use crate::runtime::reader::{Reader, pointer};
use crate::runtime::tracing::Hook::{Frees, FreesWithReferent, Pushes, Returns};
use crate::runtime::tracing::{Family, Names, Tracing};
use crate::runtime::{Exports, Recognised, Unsupported};

pub const TRACING: Tracing = Tracing {
    runtime: Runtime::Perl,
    eval_loop: "Perl_runops_standard",
    families: FAMILIES,
    describe,
    type_of,
    type_names,
};

const fn without_functions(type_name: &'static str) -> Family {
    Family { type_name: Some(type_name), functions: &[] }
}

/// Taking a head from an arena is inlined everywhere. An object is seen where it is blessed.
const FAMILIES: &[Family] = &[
    Family {
        type_name: None,
        functions: &[
            ("Perl_sv_bless", Returns),
            ("Perl_hv_undef_flags", Frees(1)),
            ("Perl_sv_free2", FreesWithReferent(1)),
        ],
    },
    Family {
        type_name: Some("HASH"),
        functions: &[("Perl_pp_anonhash", Pushes), ("Perl_hv_undef_flags", Frees(1))],
    },
    Family {
        type_name: Some("CODE"),
        functions: &[("Perl_cv_clone", Returns), ("Perl_cv_undef_flags", Frees(1))],
    },
    // These die with their owner unseen, so the site that had the address before would be blamed.
    without_functions("ARRAY"),
    without_functions("SCALAR"),
    without_functions("REF"),
    without_functions("GLOB"),
];

fn describe(memory: &dyn Memory, exports: &Exports) -> Recognised<source::Interpreter> {
    let Some(layout) = interpreter::layout(memory, exports)? else { return Ok(None) };
    let Some(interpreter) = exports.address("PL_curinterp") else { return Ok(None) };
    if exports.address("PL_thr_key").is_none() || exports.address("PL_curcop").is_some() {
        return Err(Unsupported::WithoutThreads);
    }
    let current_statement = if layout.minor < 34 { 224 } else { 208 };
    let perl = probes::Layout {
        interpreter,
        current_statement,
        current_stack: current_statement + 16,
        has_aux_in_body: layout.has_aux_in_body.into(),
        _pad: 0,
    };
    Ok(Some(source::Interpreter { language: Language::PERL, perl, ..FromZeros::new_zeroed() }))
}

fn type_of(memory: &dyn Memory, value: u64) -> Option<u64> {
    let head = Some(Head::new(memory.recent_words(value))).filter(Head::is_live)?;
    let is_blessed = head.flags & IS_BLESSED != 0;
    Some(if is_blessed {
        memory.recent_words::<1>(head.body + STASH)[0]
    } else {
        head.r#type().into()
    })
}

fn type_names(memory: &dyn Memory, types: &[u64]) -> Option<Names> {
    let Interpreter { layout, .. } =
        Interpreter::recognise(memory, &Exports::read(memory)).ok()??;
    let mut values = Values { reader: Reader::new(memory), layout };
    let name = |&word: &u64| match TYPES.get(word as usize) {
        Some(&(name, _)) => Some(name.into()),
        None => values.package(pointer(word)),
    };
    Some(types.iter().map(name).collect())
}
