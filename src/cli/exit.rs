//! Exit codes.

use crate::manifest;

pub const SUCCESS: u8 = 0;
pub const FAILED: u8 = 1;
pub const BAD_CALL: u8 = 2;
pub const INTERRUPTED: u8 = 130;

/// An error that ends the program with [`BAD_CALL`].
pub fn bad_call(message: impl Into<String>, help: impl Into<String>) -> anyhow::Error {
    manifest::Error::unplaced(message, help).into()
}
