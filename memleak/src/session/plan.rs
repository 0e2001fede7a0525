//! What a session is to do, with every flag checked.

use std::time::Duration;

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
