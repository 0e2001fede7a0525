//! Finds the sites behind an interpreter's growing groups. Its objects have probes of their own,
//! which are put in when such a group grows, however `malloc` is being traced.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use memleak_common::accounting::{Block, BlockKey};
use memleak_common::class::SizeClass;
use memleak_common::control::Weight;
use memleak_common::object::Object;
use memleak_common::process::AddressSpaceId;
use memleak_common::stack::StackId;
use memleak_process::memory::LiveMemory;
use memleak_process::runtime::tracing::Tracing;
use memleak_report::analysis::SiteKey;
use memleak_report::analysis::estimate::Coverage;
use memleak_report::analysis::hunt::{self, Head, Hunt, Recorded};
use memleak_report::model::{Census, Site};
use rustc_hash::FxHashMap;
use zerocopy::FromZeros;

use super::recorded::Owners;
use super::trace::Running;
use super::views::Counted;

/// By this age a record has been shown to the hunt, which watches only the oldest of each site.
const SHOWN_SECONDS: f64 = 4.0;
const MAX_KEPT: usize = 200;

/// A group whose sites are sought.
#[derive(Clone, Copy)]
struct Sought {
    tracing: &'static Tracing,
    class: SizeClass,
    size: u64,
}

#[derive(Default)]
pub struct ObjectHunter {
    pub hunt: Hunt,
    /// By the name of the type.
    sought: BTreeMap<String, Sought>,
    /// By the address of the type in each process; `None` for one that is not sought.
    types: FxHashMap<BlockKey, Option<Sought>>,
    /// The recorded objects that were alive at the last tick.
    alive: Vec<Recorded>,
}

impl ObjectHunter {
    /// `seconds` is the time since the attach.
    pub fn tick(
        &mut self,
        running: &Running,
        owners: &mut Owners,
        census: Option<&Census>,
        seconds: f64,
        coverage: Coverage,
    ) -> Result<()> {
        if !running.tracer.has_interpreter() {
            return Ok(());
        }
        // Without a budget nobody counts the time, and the probes are always on.
        let is_counted = coverage.traced_seconds + coverage.untraced_seconds > 0.0;
        let coverage =
            if is_counted { coverage } else { Coverage { traced_seconds: seconds, ..coverage } };
        self.alive = self.take_stock(running, owners, seconds)?;
        running.tracer.maps.objects_made.drain(|&stack, &weight| {
            let made = weight as f64 / f64::from(Weight::ONE.0);
            self.sought.values().for_each(|it| self.hunt.count_made(stack, it.class, made));
        })?;
        let classes = self.sought.values().map(|it| it.class).collect();
        // An object that is among these has not been freed, whatever it contains by now.
        self.hunt.observe(seconds, coverage, &classes, &self.alive, |_| Some(Head::default()));
        census.map_or(Ok(()), |census| self.aim(running, census, seconds))
    }

    /// Adds the sites whose recorded objects are alive. Only those that the hunt blames get a verdict.
    pub fn add_sites(&self, heap: &mut Counted) {
        let mut sites = BTreeMap::<StackId, Site>::new();
        for object in &self.alive {
            let site = sites.entry(object.stack).or_default();
            (site.bytes, site.count) = (site.bytes + object.size, site.count + 1);
            (site.allocated_bytes, site.allocated_count) = (Some(site.bytes), Some(site.count));
            (site.bytes_low, site.bytes_high) = (Some(site.bytes), Some(site.bytes));
        }
        let totals = &mut heap.totals;
        for (stack, site) in sites {
            (totals.bytes, totals.count) = (totals.bytes + site.bytes, totals.count + site.count);
            heap.sites.push((SiteKey { stack, backing: None }, site));
        }
        totals.bytes_high = totals.bytes_high.map(|high| high.max(totals.bytes));
    }

    fn aim(&mut self, running: &Running, census: &Census, seconds: f64) -> Result<()> {
        let groups = hunt::targets(census, seconds).into_iter().flatten().filter_map(|group| {
            let (tracing, class) = (Tracing::of_heap(&group.heap)?, hunt::classes(group).next()?);
            Some((
                group.type_name.clone()?,
                Sought { tracing, class, size: group.mean_size() as u64 },
            ))
        });
        let sought: BTreeMap<_, _> = groups.collect();
        if sought.keys().eq(self.sought.keys()) {
            return Ok(());
        }
        self.types.clear();
        running.tracer.maps.other_types.drain(|_, _| {})?;
        let functions = sought.iter().flat_map(|(name, it)| it.tracing.functions_for(name));
        running.tracer.probe_objects(functions.collect());
        self.sought = sought;
        Ok(())
    }

    /// Returns the recorded objects that are sought and alive, and drops the other records.
    fn take_stock(
        &mut self,
        running: &Running,
        owners: &mut Owners,
        seconds: f64,
    ) -> Result<Vec<Recorded>> {
        let maps = &running.tracer.maps;
        let mut records = BTreeMap::<AddressSpaceId, Vec<_>>::new();
        maps.objects
            .for_each(|&key, &it| records.entry(key.space_id).or_default().push((key, it)))?;
        self.types.retain(|key, _| owners.pid(key.space_id).is_some());

        let (mut alive, mut kept) = (Vec::new(), FxHashMap::default());
        for (space_id, mut records) in records {
            owners.pid(space_id).inspect(|&pid| self.learn_types(running, pid, &records));
            records.sort_unstable_by_key(|(_, object)| object.born);
            for (key, Object { born, stack, r#type, weight, .. }) in records {
                let kept = kept.entry((space_id, stack)).or_insert(0);
                if let Some(&Some(Sought { tracing, class, size })) =
                    self.types.get(&BlockKey::new(space_id, r#type))
                    && let Some(object) = owners.recorded(
                        &key,
                        &Block { size, born, stack, weight, class, ..Block::new_zeroed() },
                    )
                    && (*kept < MAX_KEPT || seconds - object.born < SHOWN_SECONDS)
                    && let Some(memory) = owners.memory(object.pid)
                    && (tracing.type_of)(memory, key.address) == Some(r#type)
                {
                    *kept += 1;
                    alive.push(object);
                } else {
                    maps.objects.remove(&key)?;
                }
            }
        }
        Ok(alive)
    }

    /// Names the types that are new in one process, and has the probes pass over those not sought.
    fn learn_types(&mut self, running: &Running, pid: u32, records: &[(BlockKey, Object)]) {
        let keys = records.iter().map(|(key, object)| (key.space_id, object.r#type));
        let is_new = |&(id, at): &(_, _)| !self.types.contains_key(&BlockKey::new(id, at));
        let new: BTreeSet<_> = keys.filter(is_new).collect();
        let addresses: Vec<_> = new.iter().map(|&(_, address)| address).collect();
        let Some(Ok(memory)) = (!new.is_empty()).then(|| LiveMemory::open(pid)) else { return };
        let names = Tracing::ALL.into_iter().find_map(|it| (it.type_names)(&memory, &addresses));
        let Some(names) = names else { return };
        for ((space_id, address), name) in new.into_iter().zip(names) {
            let (key, sought) =
                (BlockKey::new(space_id, address), name.and_then(|it| self.sought.get(&it)));
            if sought.is_none() {
                // If the table is full, the type's objects only cost their walks.
                let _ = running.tracer.maps.other_types.insert(&key, &0);
            }
            self.types.insert(key, sought.copied());
        }
    }
}
