//! The files that stages read and write. Equal content always gives equal bytes.

pub mod cells;
pub mod import;
pub mod labelled;
pub mod networks;
pub mod onnx;
mod onnx_thread;
pub mod policies;
pub mod spreadsheet;
pub mod table;
mod table_source;
pub mod table_writer;
pub mod tensors;
pub mod transitions;
mod value_table;

use std::collections::BTreeMap;

/// The key-value pairs in a Parquet footer or a safetensors header.
pub type Metadata = BTreeMap<String, String>;
