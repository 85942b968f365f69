//! How this process was started, so that it can start others like itself.

use std::ffi::OsString;
use std::path::PathBuf;

pub struct Launch {
    /// With the program's name first.
    pub arguments: Vec<OsString>,
    /// The file that holds the program.
    pub file: PathBuf,
    /// The command that runs that file, if it cannot run by itself.
    pub loader: Vec<OsString>,
}

impl Launch {
    pub fn of_this_process() -> Self {
        Self {
            arguments: std::env::args_os().collect(),
            // It stays this program even when the file is replaced.
            file: "/proc/self/exe".into(),
            loader: Vec::new(),
        }
    }
}
