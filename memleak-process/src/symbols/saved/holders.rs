//! Names the globals that a snapshot calls by file and offset, as in `api+0x4f20`.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use memleak_report::model::{Address, Holding, Module, Snapshot, UnnamedHolder, ViewKind};

use super::Namer;
use crate::heap::file_name;
use crate::symbols::{Detail, names};

/// More variables than this in one holder are only counted.
const MAX_LISTED: usize = 3;

pub fn name(snapshot: &mut Snapshot, namer: &mut Namer) {
    let mut by_module = BTreeMap::<_, Vec<_>>::new();
    for holder in unnamed(snapshot) {
        by_module.entry(holder.module.build_id.clone()).or_default().push(holder);
    }
    let mut new_names = HashMap::new();
    for holders in by_module.into_values() {
        let offsets: Vec<_> = holders.iter().flat_map(|it| &it.offsets).map(|it| it.0).collect();
        let mut places =
            namer.look_up(&holders[0].module, &offsets, Detail::Functions, true).into_iter();
        for holder in holders {
            let places: Vec<_> = places.by_ref().take(holder.offsets.len()).collect();
            let variables = places.iter().filter_map(|place| place.symbol()).map(names::variable);
            new_names.extend(either(variables.collect()).map(|name| (holder.name, name)));
        }
    }
    rename(snapshot, &new_names);
}

/// Without symbols, pointers that lie close together were taken for one variable's.
fn either(mut variables: Vec<&str>) -> Option<String> {
    variables.dedup();
    let more = variables.len().saturating_sub(MAX_LISTED);
    let more = (more > 0).then(|| format!("{more} more"));
    let parts = variables.into_iter().take(MAX_LISTED).map(String::from).chain(more);
    parts.reduce(|all, next| format!("{all} or {next}"))
}

/// The census lists its own. Those of `--scan` are known only by their names.
fn unnamed(snapshot: &Snapshot) -> Vec<UnnamedHolder> {
    let listed = snapshot.census.iter().flat_map(|census| &census.unnamed_holders);
    let mut holders: BTreeMap<_, _> = listed.map(|it| (&it.name, it.clone())).collect();
    let sites = snapshot.views().flat_map(|(_, view)| &view.sites);
    for name in sites.flat_map(|site| site.holding.held_by.iter().flatten()) {
        let Some((file, offset)) = name.rsplit_once("+0x") else { continue };
        let is_its = |module: &&Module| file_name(Path::new(&module.path)) == file;
        let modules: Vec<_> = snapshot.modules.iter().filter(is_its).collect();
        // Of two builds with one name, either could be meant.
        if let (&[module], Ok(offset)) = (&modules[..], offset.parse::<Address>()) {
            let (module, offsets) = (module.clone(), vec![offset]);
            holders.entry(name).or_insert(UnnamedHolder { name: name.clone(), module, offsets });
        }
    }
    holders.into_values().collect()
}

fn rename(snapshot: &mut Snapshot, new_names: &HashMap<String, String>) {
    let rename = |name: &mut String| {
        if let Some(new) = new_names.get(name) {
            name.clone_from(new);
        }
    };
    let rename_holding = |holding: &mut Holding| {
        if let Some(holders) = &mut holding.held_by {
            holders.iter_mut().for_each(rename);
            let mut seen = std::collections::HashSet::new();
            holders.retain(|holder| seen.insert(holder.clone()));
        }
        if let Some((root, way)) =
            holding.held_through.as_ref().and_then(|it| it.split_once(" -> "))
            && let Some(new) = new_names.get(root)
        {
            holding.held_through = Some(format!("{new} -> {way}"));
        }
    };
    for kind in ViewKind::ALL {
        let sites = snapshot.view_mut(kind).iter_mut().flat_map(|view| &mut view.sites);
        sites.for_each(|site| rename_holding(&mut site.holding));
    }
    if let Some(census) = &mut snapshot.census {
        census.groups.iter_mut().for_each(|group| rename_holding(&mut group.holding));
        census.holders.iter_mut().filter_map(|holder| holder.path.first_mut()).for_each(rename);
        census.unnamed_holders.retain(|holder| !new_names.contains_key(&holder.name));
    }
    // A finding's advice ends with its holder.
    for finding in snapshot.assessment.iter_mut().flat_map(|it| &mut it.findings) {
        if let Some((advice, holder)) = finding.next.rsplit_once(" from ")
            && let Some(new) = new_names.get(holder)
        {
            finding.next = format!("{advice} from {new}");
        }
    }
}
