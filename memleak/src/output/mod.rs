//! Where reports go and where saved ones come from: files, the store, HTTP and the terminal.

pub mod file;
mod listener;
mod sink;
pub mod source;
pub mod store;
mod terminal;

pub use listener::{Listener, parse_address};
pub use sink::Sink;
pub use terminal::Screen;
