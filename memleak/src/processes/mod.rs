//! Finds or launches the processes to trace, and follows them through fork, exec, dlopen and exit.

mod containers;
mod gaps;
mod launch;
mod manager;
mod placing;
mod polled;
mod select;
mod traced;

pub use self::containers::{ContainerQuery, PodQuery};
pub use self::launch::Launched;
pub use self::manager::ProcessManager;
pub use self::placing::Placer;
pub use self::polled::Polled;
pub use self::select::Selector;
pub use self::traced::Traced;
