//! Typed maps that any thread can use, read in batches.

use std::io;
use std::marker::PhantomData;

use anyhow::{Result, ensure};
use aya::maps::MapData;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::sys::{Cursor, RawMap, Update};

/// What a map can hold.
pub trait Plain: FromBytes + IntoBytes + Immutable + Copy {}
impl<T: FromBytes + IntoBytes + Immutable + Copy> Plain for T {}

/// Entries to a system call: few enough to stay in the cache.
const BATCH: usize = 2048;

/// A hash map.
pub struct Table<K, V> {
    map: RawMap,
    types: PhantomData<fn(K, V)>,
}

impl<K: Plain, V: Plain> Table<K, V> {
    pub fn new(map: &MapData) -> Result<Self> {
        let map = RawMap::new(map)?;
        ensure!(map.sizes() == (size_of::<K>(), size_of::<V>()), "{STALE}");
        Ok(Self { map, types: PhantomData })
    }

    pub fn get(&self, key: &K) -> io::Result<Option<V>> {
        let mut value = V::new_zeroed();
        Ok(self.map.lookup(key.as_bytes(), value.as_mut_bytes())?.then_some(value))
    }

    pub fn insert(&self, key: &K, value: &V) -> io::Result<()> {
        self.update(key, value, Update::Any)
    }

    /// False if the key is already there.
    pub fn insert_new(&self, key: &K, value: &V) -> io::Result<bool> {
        match self.update(key, value, Update::OnlyIfNew) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// A sparse map takes its entries from a small reserve, which is refilled a moment after use.
    fn update(&self, key: &K, value: &V, update: Update) -> io::Result<()> {
        for _ in 0..100 {
            match self.map.update(key.as_bytes(), value.as_bytes(), update) {
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                    std::thread::yield_now()
                }
                result => return result,
            }
        }
        Err(io::ErrorKind::OutOfMemory.into())
    }

    pub fn remove(&self, key: &K) -> io::Result<()> {
        self.map.delete(key.as_bytes()).map(drop)
    }

    /// An entry that is there throughout is visited once, whatever the probes do meanwhile.
    pub fn for_each(&self, visit: impl FnMut(&K, &V)) -> io::Result<()> {
        self.walk(false, visit)
    }

    /// Removes every entry, showing each to `visit`.
    pub fn drain(&self, visit: impl FnMut(&K, &V)) -> io::Result<()> {
        self.walk(true, visit)
    }

    fn walk(&self, drain: bool, mut visit: impl FnMut(&K, &V)) -> io::Result<()> {
        let (mut keys, mut values) = (vec![K::new_zeroed(); BATCH], vec![V::new_zeroed(); BATCH]);
        let mut cursor = Some(Cursor::default());
        while let Some(from) = cursor {
            let count;
            (count, cursor) =
                self.map.batch(from, keys.as_mut_bytes(), values.as_mut_bytes(), drain)?;
            keys[..count].iter().zip(&values).for_each(|(key, value)| visit(key, value));
        }
        Ok(())
    }
}

/// A per-CPU array of structs whose every field is a `u64` counter.
pub struct Sums<V> {
    map: RawMap,
    length: usize,
    value: PhantomData<fn(V)>,
}

impl<V: Plain> Sums<V> {
    pub fn new(map: &MapData) -> Result<Self> {
        let info = map.info()?;
        ensure!(info.value_size() as usize == size_of::<V>(), "{STALE}");
        Ok(Self { map: RawMap::new(map)?, length: info.max_entries() as usize, value: PhantomData })
    }

    /// Each entry, summed over the CPUs.
    pub fn read(&self) -> io::Result<Vec<V>> {
        let words_per_entry = self.map.sizes().1 / 8;
        let (mut keys, mut values) =
            (vec![0u32; self.length], vec![0u64; self.length * words_per_entry]);
        self.map.batch(Cursor::default(), keys.as_mut_bytes(), values.as_mut_bytes(), false)?;
        let mut sum = vec![0u64; size_of::<V>() / 8];
        let entries = values.chunks(words_per_entry).map(|cpus| {
            sum.fill(0);
            for cpu in cpus.chunks(sum.len()) {
                sum.iter_mut().zip(cpu).for_each(|(sum, word)| *sum = sum.wrapping_add(*word));
            }
            let mut value = V::new_zeroed();
            value.as_mut_bytes().copy_from_slice(sum.as_bytes());
            value
        });
        Ok(entries.collect())
    }
}

const STALE: &str = "the embedded eBPF object does not match this build; run `cargo xtask ebpf`";
