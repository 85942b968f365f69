//! `trustbell._native`: the library's `Study`, and the program, for the Python package beside this folder.
//!
//! Settings and answers cross as JSON, arrays as bytes, and tables through Arrow's C interface. Only the thread that
//! called in ever runs Python. `trustbell/_native.pyi` has the types.

mod callable;
mod column;
mod errors;
mod evaluation;
mod program;
mod run;
mod study;
mod table;
mod worker;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        callable::{Policy, ValueFunction},
        errors::{Error, InputError, RunError},
        evaluation::{digest, parameters_of, policy_names},
        program::main,
        study::Study,
        table::Table,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
