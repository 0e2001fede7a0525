//! Who holds the blocks: follows the pointers between them, as a garbage collector would.

mod answers;
mod index;
mod model;
mod passes;
mod reader;
mod search;
mod survey;
mod tree;
mod wording;

use std::mem::take;

pub use model::{Holder, HolderNode, Holders, HoldersRequest, Holding, LabelledBlock};
pub use model::{Linkage, Root, Step, Subject, UnnamedGlobal};
use search::Search;
pub(super) use survey::Indexer;
use survey::{Roots, Survey};

use super::census::Grouping;
use super::progress::{Meter, Phase};
use super::symbols::SymbolTable;
use super::{Group, Walker, stacks};
use crate::memory::Memory;

/// What the count has that the search needs.
pub(super) struct Context<'a> {
    pub memory: &'a dyn Memory,
    pub meter: &'a Meter<'a>,
    pub walkers: &'a mut [Box<dyn Walker>],
    pub grouping: Grouping<'a>,
    pub symbols: SymbolTable,
}

pub(super) fn find(
    Context { memory, meter, walkers, grouping, symbols }: Context,
    Survey { index, labels, roots }: Survey,
    request: HoldersRequest,
    groups: &[Group],
) -> Holders {
    let has_unknown_free_memory = !labels.foreign.is_empty();
    let mut search = Search::new(index, labels, &grouping, meter);
    meter.begin(Phase::FollowingPointers);
    search.follow_globals(memory, &roots, &symbols);

    // A list that grows at its head starts with blocks that the walk never saw. Its global has to
    // get past those before a stale pointer on some stack claims the rest.
    let may_have_grown = request.end_pause.is_none() && search.has_deferred();
    if let Some(now) = reopen(&search, memory, may_have_grown) {
        let now = meter.watch(&*now);
        let roots = walk_again(&mut search, &now, walkers);
        search.follow_other_roots(&now, roots);
    } else {
        search.follow_other_roots(memory, roots);
    }

    let stood_still = request.end_pause.is_some_and(|end_pause| end_pause());
    let reopened = reopen(&search, memory, !stood_still);
    if let Some(now) = &reopened {
        meter.begin(Phase::Confirming);
        let now = meter.watch(&**now);
        let roots = walk_again(&mut search, &now, walkers);
        search.follow_globals(&now, &roots, &symbols);
        search.follow_other_roots(&now, roots);
        search.follow_all_but_suspects(&now);
    }

    meter.begin(Phase::GroupingLostBlocks);
    search.group_lost(memory, groups);
    let Search { tree, lost, index, .. } = search;
    drop(index);
    let holders = answers::holders(&tree, lost.unwrap_or_default(), groups);
    let unnamed = tree.unnamed.into_values().collect();
    Holders { was_running: reopened.is_some(), has_unknown_free_memory, unnamed, ..holders }
}

/// A running process as it is now, if that is `wanted` and some block has yet to be reached.
fn reopen(search: &Search, memory: &dyn Memory, wanted: bool) -> Option<Box<dyn Memory>> {
    let wanted = wanted && !search.meter.is_cancelled() && search.index.has_open_blocks();
    wanted.then(|| memory.reopen()).flatten()
}

/// Brings the index up to date, and follows the pointers that led to no block before.
fn walk_again(search: &mut Search, memory: &dyn Memory, walkers: &mut [Box<dyn Walker>]) -> Roots {
    let mut indexer = Indexer::again(take(&mut search.index), take(&mut search.labels));
    for walker in walkers {
        if walker.recognise(memory) {
            walker.walk(memory, &mut indexer);
            indexer.heap += 1;
        }
    }
    let owned = indexer.owned.take().unwrap_or_default().build();
    let stacks = stacks::find(memory, &owned);
    let survey = indexer.finish(memory, search.grouping.modules, &stacks, &owned);
    (search.index, search.labels) = (survey.index, survey.labels);
    search.follow_deferred(memory);
    survey.roots
}
