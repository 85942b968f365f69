//! The `trustbell` command. The wheel holds the engine once, so Python starts it.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use pyo3::prelude::*;
use trustbell::cli::{self, Launch};

/// Runs the copy of this extension that its first argument names. A cluster's workers start so, from the copy that was
/// made when they were sent, and an upgrade does not change them.
const LOADER: &str = "import sys, importlib.machinery as machinery, importlib.util as util
del sys.argv[0]
loader = machinery.ExtensionFileLoader(\"_native\", sys.argv[0])
module = util.module_from_spec(util.spec_from_loader(\"_native\", loader))
loader.exec_module(module)
sys.exit(module.main())";

/// Runs the program on `sys.argv`, and returns its exit code.
#[pyfunction(pass_module)]
pub fn main(module: &Bound<PyModule>) -> PyResult<u8> {
    let py = module.py();
    // Python's handler only sets a flag, which the program would never look at.
    let signal = py.import("signal")?;
    signal.call_method1(
        "signal",
        (signal.getattr("SIGINT")?, signal.getattr("SIG_DFL")?),
    )?;

    // As Rust's own start-up does: a file of the store must never get the number of a closed stdout or stderr.
    loop {
        let filler = File::options().read(true).write(true).open("/dev/null")?;
        if filler.as_raw_fd() > 2 {
            break;
        }
        std::mem::forget(filler);
    }

    let sys = py.import("sys")?;
    let mut arguments: Vec<OsString> = sys.getattr("argv")?.extract()?;
    arguments[0] = "trustbell".into();
    // The interpreter outlives the virtual environment that links to it.
    let interpreter = fs_err::canonicalize(sys.getattr("executable")?.extract::<PathBuf>()?)?;
    let launch = Launch {
        arguments,
        file: module.filename()?.extract()?,
        loader: vec![interpreter.into(), "-ISc".into(), LOADER.into()],
    };
    let code = cli::main_as(&launch, &crate::study::KINDS);
    // Rust flushes only when its own `main` returns. The program has reported any failure to print.
    std::io::stdout().flush().ok();
    Ok(code)
}
