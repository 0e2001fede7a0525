//! What a session is to do, with every flag checked.

use std::time::Duration;

use memleak_common::stack::View;

use crate::bpf::Settings;
use crate::overhead::Budget;
use crate::processes::Selector;

#[derive(Clone, Debug)]
pub struct Plan {
    pub subject: Subject,
    pub settings: Settings,
    pub budget: Budget,
    /// Count the whole heap again and again.
    pub census: bool,
    /// Blocks younger than this are counted apart, for text to hide.
    pub older: Duration,
    /// List each site's blocks.
    pub list_blocks: bool,
    /// Without sites there would be no answer.
    pub needs_sites: bool,
}

impl Plan {
    /// Whether the census cannot stand in for the probes.
    pub fn needs_probes(&self) -> bool {
        let Settings { stream_calls, views, probe_options, .. } = &self.settings;
        let asks_for_calls = self.needs_sites || self.list_blocks || *stream_calls;
        asks_for_calls || !self.census || *views != [View::Heap] || !probe_options.pools.is_empty()
    }
}

#[derive(Clone, Debug)]
pub enum Subject {
    Running(Selector),
    Command {
        words: Vec<String>,
        /// Our stdout is not for the command to write to.
        divert_stdout: bool,
    },
    Kernel,
}
