//! The little that a trend needs of each snapshot. A month of them must fit in memory, and be
//! parsed quickly, so stacks and all text are passed over and a site takes a few bytes.

use serde::Deserialize;

use crate::analysis::matching::Identity;
use crate::model::read::{self, Document};
use crate::model::{
    Backing, Heap, Kind, LoggedKill, Module, Pattern, SiteHash, Target, Usage, ViewKind, Window,
};

#[derive(Deserialize)]
pub struct Digest {
    format: String,
    version: u32,
    kind: Kind,
    pub(super) run_id: String,
    pub(super) host: String,
    pub(super) boot_id: String,
    pub(super) window: Window,
    pub(super) target: Target,
    pub(super) modules: Vec<Module>,
    heap: Option<View>,
    mmap: Option<View>,
    brk: Option<View>,
    faults: Option<View>,
    kernel: Option<View>,
    pub(super) memory: Option<Memory>,
    pub(super) census: Option<Census>,
    #[serde(default)]
    pub(super) earlier_oom_kills: Vec<LoggedKill>,
}

#[derive(Deserialize)]
pub(super) struct Census {
    #[serde(default)]
    pub heaps: Vec<Heap>,
    pub groups: Vec<Group>,
}

#[derive(Deserialize)]
pub(super) struct Group {
    pub key: SiteHash,
    pub bytes: u64,
}

#[derive(Clone, Copy, Deserialize)]
pub(super) struct Memory {
    pub start: Usage,
    pub end: Usage,
}

#[derive(Deserialize)]
pub(super) struct View {
    pub exact: bool,
    pub bytes: u64,
    pub sites_omitted: u64,
    pub sites: Vec<Site>,
}

#[derive(Deserialize)]
pub(super) struct Site {
    id: SiteHash,
    key: SiteHash,
    backing: Option<Backing>,
    bytes: u64,
    count: u64,
    allocated_count: Option<u64>,
    net_bytes: Option<i64>,
    net_bytes_low: Option<i64>,
    net_bytes_high: Option<i64>,
    pattern: Option<Pattern>,
    bytes_per_second: Option<f64>,
}

impl Document for Digest {
    fn envelope(&self) -> (&str, u32, Kind) {
        (&self.format, self.version, self.kind)
    }

    fn check(&self) -> Result<(), String> {
        read::check_window(self.window)
    }
}

impl Digest {
    pub(super) fn views(&self) -> [Option<&View>; ViewKind::COUNT] {
        [&self.heap, &self.mmap, &self.brk, &self.faults, &self.kernel].map(Option::as_ref)
    }
}

/// What one window says of one site.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Row {
    /// Into the trend's list of identities.
    pub site: usize,
    /// The net bytes that are beyond doubt. Within one trace, differences of this are its growth.
    pub net: i64,
    /// The growth that the window stands for when it is taken alone.
    pub gain: i64,
    pub sign: Sign,
}

/// The patterns, as far as a trend tells them apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Sign {
    /// It rose, or at least it freed nothing.
    #[default]
    Kept,
    Climbing,
    /// Its net may be no more than the blocks that happened to be in use at either end.
    Swinging,
    Replacing,
    Contested,
    Unproven,
}

impl Sign {
    pub const ALL: [Self; 6] = [
        Self::Kept,
        Self::Climbing,
        Self::Swinging,
        Self::Replacing,
        Self::Contested,
        Self::Unproven,
    ];

    /// Whether the window showed no growth from within, whatever its two ends differ by.
    pub fn is_fickle(self) -> bool {
        !matches!(self, Self::Kept | Self::Climbing)
    }
}

impl Site {
    pub fn identity(&self) -> Identity {
        Identity { id: self.id, key: self.key, backing: self.backing }
    }

    pub fn row(&self, site: usize, exact: bool, seconds: f64) -> Row {
        let value = self.net_bytes.unwrap_or(self.bytes.try_into().unwrap_or(i64::MAX));
        let (low, high) =
            (self.net_bytes_low.unwrap_or(value), self.net_bytes_high.unwrap_or(value));
        let frees = self.allocated_count.is_some_and(|allocated| allocated > self.count);
        let sign = match self.pattern {
            Some(Pattern::Climbing) => Sign::Climbing,
            Some(Pattern::Replacing) => Sign::Replacing,
            Some(Pattern::Contested) => Sign::Contested,
            Some(Pattern::Unproven) => Sign::Unproven,
            Some(Pattern::Level | Pattern::Drifting) if frees || value < self.bytes as i64 => {
                Sign::Swinging
            }
            _ => Sign::Kept,
        };
        let net = match sign {
            _ if low >= high => value,
            Sign::Kept | Sign::Climbing if !exact && low > 0 => value,
            // A site that shares a class may gain alone but never provably loses, so doubt has to
            // count against it or its swings would add up.
            _ if exact => low.max(value.min(0)),
            _ => 0,
        };
        // The slope leaves out what came at once with the attach, and is known even if the sum is not.
        let gain = match self.bytes_per_second.map(|rate| (rate * seconds) as i64) {
            Some(slope) if sign == Sign::Climbing && (low < high || net / 3 * 2 > slope) => {
                slope.min(high.max(value)).max(0)
            }
            _ => net,
        };
        Row { site, net, gain, sign }
    }
}

/// A window's rows, as variable-length integers.
#[derive(Clone)]
pub(super) struct Rows(Box<[u8]>);

#[derive(prost::Message)]
struct Numbers {
    #[prost(sint64, repeated, tag = "1")]
    numbers: Vec<i64>,
}

impl Rows {
    pub fn pack(rows: impl Iterator<Item = Row>) -> Self {
        let numbers = rows.flat_map(|row| {
            let head = row.site * Sign::ALL.len() + row.sign as usize;
            [head as i64, row.net, row.gain.wrapping_sub(row.net)]
        });
        Self(prost::Message::encode_to_vec(&Numbers { numbers: numbers.collect() }).into())
    }

    pub fn unpack(&self) -> Vec<Row> {
        let Numbers { numbers } = prost::Message::decode(&*self.0).unwrap_or_default();
        let row = |&[head, net, extra]: &[i64; 3]| Row {
            site: head as usize / Sign::ALL.len(),
            net,
            gain: net.wrapping_add(extra),
            sign: Sign::ALL[head as usize % Sign::ALL.len()],
        };
        numbers.as_chunks().0.iter().map(row).collect()
    }
}
