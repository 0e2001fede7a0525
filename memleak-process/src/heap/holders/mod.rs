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

pub use model::{Holder, HolderNode, Holders, HoldersRequest, Holding, LabelledBlock};
pub use model::{Linkage, Root, Step, Subject};
use search::Search;
pub(super) use survey::Indexer;
use survey::Survey;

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
    search.follow_roots(memory, roots, &symbols);

    let stood_still = request.end_pause.is_some_and(|end_pause| end_pause());
    let has_suspects = search.index.has_open_blocks() && !meter.is_cancelled();
    let reopened = (has_suspects && !stood_still).then(|| memory.reopen()).flatten();
    let reopened = reopened.as_deref().map(|memory| meter.watch(memory));
    if let Some(memory) = &reopened {
        meter.begin(Phase::Confirming);
        let mut indexer = Indexer::again(std::mem::take(&mut search.index), search.labels);
        for (heap, walker) in walkers.iter_mut().filter_map(|w| w.recognise(memory).then_some(w)).enumerate() {
            indexer.heap = heap;
            walker.walk(memory, &mut indexer);
        }
        let owned = indexer.owned.take().unwrap_or_default().build();
        let survey = indexer.finish(memory, grouping.modules, &stacks::find(memory, &owned), &owned);
        (search.index, search.labels) = (survey.index, survey.labels);
        search.confirm(memory, survey.roots, &symbols);
    }

    meter.begin(Phase::GroupingLostBlocks);
    search.group_lost(memory, groups);
    let Search { tree, lost, index, .. } = search;
    drop(index);
    let holders = answers::holders(&tree, lost.unwrap_or_default(), groups);
    Holders { was_running: reopened.is_some(), has_unknown_free_memory, ..holders }
}
