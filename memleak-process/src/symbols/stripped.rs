//! Tells the user how to get names for the frames of a stripped file.

use std::cmp::Reverse;

use memleak_report::model::Module;
use memleak_report::names::is_runtime_library;

use super::Named;

/// About the stripped file with the most nameless frames.
pub fn note(named: &Named, is_stripped: impl Fn(&Module) -> bool) -> Option<String> {
    let mut nameless = vec![0; named.modules.len()];
    for frame in named.frames.iter().filter(|frame| frame.function.is_none()) {
        frame.module.into_iter().for_each(|module| nameless[module] += 1);
    }
    let mut modules: Vec<_> = named.modules.iter().zip(nameless).collect();
    modules.retain(|&(module, frames)| {
        let is_programs =
            module.path.rsplit_once('/').is_some_and(|(_, name)| !is_runtime_library(name));
        frames > 0 && is_programs && is_stripped(module)
    });
    modules.sort_by_key(|&(module, frames)| (Reverse(frames), &module.path));
    let ((module, _), others) = modules.split_first()?;

    let others = match others {
        [] => String::new(),
        [(other, _)] => format!(", as is {}", other.path),
        _ => format!(", as are {} other files", others.len()),
    };
    let by_build_id = match module.build_id.as_ref().and_then(|id| id.split_at_checked(2)) {
        Some((first, rest)) => {
            format!(
                ", or copy the unstripped build to /usr/lib/debug/.build-id/{first}/{rest}.debug"
            )
        }
        None => String::new(),
    };
    Some(format!(
        "Some frames have no names: {} is stripped{others}. Install its debug symbols (a -dbgsym or \
         -debuginfo package){by_build_id}, and trace again; the target needs no restart. A debug file \
         that .gnu_debuglink names is looked for beside the binary, in .debug there, and under \
         /usr/lib/debug, in the target's root and then in this host's.",
        module.path
    ))
}
