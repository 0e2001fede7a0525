//! Loads the eBPF object and gives typed access to its maps. Every `bpf()` call is in [`sys`].

mod btf;
pub mod features;
pub mod hazards;
pub mod hooks;
mod maps;
mod preemption;
mod reading;
mod relocated;
pub mod removal;
mod ring;
mod settings;
mod shared;
pub mod sys;
mod syscalls;
mod table;

pub use self::maps::{BpfMaps, CLASSES_PER_STACK};
pub use self::relocated::Relocated;
pub use self::removal::Links;
pub use self::ring::Ring;
pub use self::settings::{Limits, Settings};
pub use self::sys::LinkKind;
pub use self::syscalls::{SyscallHooks, Syscalls};
