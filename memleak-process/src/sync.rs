//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes a lock even after a panic under it, so that the probes can still be taken down.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
