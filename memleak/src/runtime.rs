//! The program's one tokio runtime, for signals, kernel events and the metrics listener.

use std::sync::{Mutex, PoisonError};
use std::{future, io, thread};

use tokio::runtime::{Builder, Handle};

/// Starts the runtime on first use. Its tasks share one background thread, so none may block.
pub fn handle() -> io::Result<Handle> {
    static HANDLE: Mutex<Option<Handle>> = Mutex::new(None);
    let mut handle = HANDLE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(handle) = &*handle {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let started = runtime.handle().clone();
    thread::Builder::new()
        .name("runtime".into())
        .spawn(move || runtime.block_on(future::pending::<()>()))?;
    Ok(handle.insert(started).clone())
}
