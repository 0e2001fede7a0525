//! The page that the program shares with the probes.

use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result};
use aya::maps::MapData;
use memleak_common::class::ClassSet;
use memleak_common::control::{Control, Shared};
use memleak_common::process::AddressSpaceId;
use memleak_process::sync::lock;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

pub struct SharedPage {
    page: NonNull<Shared>,
    /// The two parts of the control word: the budget's, and the least sampling period for which
    /// the table of blocks has room.
    wanted: Mutex<(Control, u32)>,
}

// SAFETY: the mapping belongs to no thread.
unsafe impl Send for SharedPage {}
// SAFETY: the page holds only atomics.
unsafe impl Sync for SharedPage {}

impl SharedPage {
    pub fn new(map: &MapData) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses an unused address.
        let page = unsafe {
            mmap(
                std::ptr::null_mut(),
                size_of::<Shared>(),
                access,
                MapFlags::SHARED,
                map.fd().as_fd(),
                0,
            )
        }?;
        let page = NonNull::new(page.cast()).context("the shared page was mapped at address 0")?;
        Ok(Self { page, wanted: Mutex::new((Control::from_word(0), 0)) })
    }

    fn shared(&self) -> &Shared {
        // SAFETY: the mapping lives as long as `self`, is page-aligned, and any bits are valid.
        unsafe { self.page.as_ref() }
    }

    pub fn set_control(&self, control: Control) {
        self.change_control(|wanted| wanted.0 = control);
    }

    /// See [`Shared::aim`].
    pub fn set_aim(&self, classes: &ClassSet) {
        self.shared().aim.iter().zip(classes.0).for_each(|(word, bits)| word.store(bits, SeqCst));
    }

    /// See [`Sampling::at_least`](memleak_common::control::Sampling::at_least).
    pub fn set_min_period(&self, period: u32) {
        self.change_control(|wanted| wanted.1 = period);
    }

    fn change_control(&self, change: impl FnOnce(&mut (Control, u32))) {
        let mut wanted = lock(&self.wanted);
        change(&mut wanted);
        let (control, min_period) = *wanted;
        let control = Control { sampling: control.sampling.at_least(min_period), ..control };
        self.shared().control.store(control.to_word(), SeqCst);
    }

    pub fn new_space_id(&self) -> AddressSpaceId {
        AddressSpaceId(self.shared().last_space_id.fetch_add(1, SeqCst) as u32 + 1)
    }

    /// See [`Shared::functions_heard`].
    pub fn all_functions_heard(&self) -> bool {
        self.shared().functions_heard.iter().all(|heard| heard.load(SeqCst) != 0)
    }

    /// See [`Shared::stop_at`].
    pub fn stop_at(&self, stack: u64) {
        self.shared().stop_at.store(stack, SeqCst);
    }
}

impl Drop for SharedPage {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and no reference into it outlives `self`.
        let _ = unsafe { munmap(self.page.as_ptr().cast(), size_of::<Shared>()) };
    }
}
