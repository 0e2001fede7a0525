//! Loading the programs that aya 0.14 cannot: uprobes for links other than perf events, and hooks on
//! the functions of a kernel whose BTF is newer than aya.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::MapData;
use aya_obj::Object;

use super::hooks::rejected;
use super::maps::BpfMaps;
use super::sys::{self, Purpose};
use crate::machine::OBJECT;

/// The eBPF object, bound to the maps of a [`BpfMaps`].
pub struct Relocated {
    object: Object,
    btf: OwnedFd,
    /// Programs that share an array of tail calls must be of one kind, so this one is not shared.
    _tail_calls: MapData,
}

impl Relocated {
    pub fn new(maps: &BpfMaps) -> Result<Self> {
        let mut object = Object::parse(OBJECT)?;
        let features = aya::features().btf().context("this kernel does not accept BTF")?;
        let btf = object.fixup_and_sanitize_btf(features)?.context("the eBPF object has no BTF")?;
        let btf = sys::load_btf(&btf.to_bytes())?;

        let defined = std::mem::take(&mut object.maps);
        let tail_calls = defined.get("NO_PROGRAMS").context("no eBPF map NO_PROGRAMS")?;
        let tail_calls = MapData::create(tail_calls.clone(), "NO_PROGRAMS", None)?;
        let descriptors = defined.iter().filter_map(|(name, map)| {
            let fd = if name == "NO_PROGRAMS" {
                tail_calls.fd().as_fd()
            } else {
                maps.descriptors.get(name)?.as_fd()
            };
            Some((name.as_str(), fd.as_raw_fd(), map))
        });
        let sections = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(descriptors, &sections)?;
        object.relocate_calls(&sections)?;
        Ok(Self { object, btf, _tail_calls: tail_calls })
    }

    pub fn load(&self, name: &str, purpose: Purpose) -> Result<OwnedFd> {
        let program =
            self.object.programs.get(name).with_context(|| format!("no eBPF program {name}"))?;
        let function = &self.object.functions[&program.function_key()];
        let described = Some((function, self.btf.as_fd()));
        let load =
            |log: &mut [u8]| sys::load_program(purpose, &function.instructions, described, log);
        load(&mut []).or_else(|error| {
            let mut log = vec![0; 16 << 20];
            load(&mut log).map_err(|_| {
                rejected(name, &error, String::from_utf8_lossy(&log).trim_end_matches('\0'))
            })
        })
    }
}
