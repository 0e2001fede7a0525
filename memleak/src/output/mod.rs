//! Where reports go and where saved ones come from: files, the store, HTTP and the terminal.

pub mod file;
pub mod input;
mod listener;
mod sink;
pub mod store;
mod terminal;
pub mod text;

pub use listener::{Listener, parse_address};
pub use sink::Sink;
pub use terminal::Screen;
