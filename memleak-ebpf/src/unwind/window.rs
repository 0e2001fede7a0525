//! A copy of part of the stack, so that most frames need no read of their own.

use aya_ebpf::helpers::generated::bpf_probe_read_user;

use crate::memory::opaque;

const WORDS: usize = 128;
const BYTES: u64 = 8 * WORDS as u64;
/// The smallest page size. A read fails whole if any page of it is absent, so none crosses this.
const PAGE: u64 = 4096;

#[repr(C)]
pub struct Window {
    start: u64,
    length: u64,
    words: [u64; WORDS],
}

impl Window {
    #[inline(always)]
    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Stack slots are aligned, so the low bits of `address` are ignored.
    #[inline(always)]
    pub fn read(&mut self, address: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.start);
        if offset < self.length {
            return Some(self.words[(offset / 8) as usize % WORDS]);
        }
        self.fill(address & !7).then(|| self.words[0])
    }

    #[inline(never)]
    fn fill(&mut self, start: u64) -> bool {
        let length = opaque(PAGE - start % PAGE).min(BYTES);
        // SAFETY: `length` is at most the size of `words`, and the helper checks the source.
        let error = unsafe {
            bpf_probe_read_user(self.words.as_mut_ptr().cast(), length as u32, start as _)
        };
        (self.start, self.length) = (start, if error == 0 { length } else { 0 });
        error == 0
    }
}
