//! A ring buffer of one type of record.

use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{Map, MapData, RingBuf};
use zerocopy::TryFromBytes;

pub struct Ring<T> {
    buffer: RingBuf<MapData>,
    record: PhantomData<fn() -> T>,
}

impl<T: TryFromBytes> Ring<T> {
    pub fn new(map: Map) -> anyhow::Result<Self> {
        Ok(Self { buffer: map.try_into()?, record: PhantomData })
    }

    /// The records that are waiting, up to `most`: a busy writer could keep a reader here for ever.
    pub fn take(&mut self, most: usize) -> Vec<T> {
        let records = std::iter::from_fn(|| {
            self.buffer.next().map(|bytes| T::try_read_from_bytes(&bytes).ok())
        });
        records.flatten().take(most).collect()
    }
}

impl<T> AsFd for Ring<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.buffer.as_fd()
    }
}
