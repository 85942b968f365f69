//! The program's errors, as exceptions.

use pyo3::exceptions::PyException;
use pyo3::{PyErr, create_exception};
use trustbell::manifest;

create_exception!(
    trustbell,
    Error,
    PyException,
    "Anything that trustbell refuses or fails to do."
);
create_exception!(
    trustbell,
    InputError,
    Error,
    "A mistake in a call, a manifest or a file, found before anything ran."
);
create_exception!(
    trustbell,
    RunError,
    Error,
    "A stage failed. What had finished is kept."
);

pub fn raise(error: impl Into<anyhow::Error>) -> PyErr {
    let error = error.into();
    match error.downcast_ref::<manifest::Error>() {
        Some(refusal) => {
            let text = refusal.to_string();
            InputError::new_err(text.strip_prefix("error: ").unwrap_or(&text).to_owned())
        }
        None => Error::new_err(format!("{error:#}")),
    }
}
