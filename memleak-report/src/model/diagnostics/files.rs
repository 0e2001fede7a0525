//! Trouble with the target's files: probes, unwinding or names that they could not give.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum FileDiagnostic {}

impl fmt::Display for FileDiagnostic {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}
