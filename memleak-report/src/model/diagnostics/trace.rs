//! What a trace lost or could not see.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum TraceDiagnostic {}

impl fmt::Display for TraceDiagnostic {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}
