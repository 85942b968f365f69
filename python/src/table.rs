//! Tables, in and out through Arrow's C stream interface.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::io::BufWriter;
use std::path::PathBuf;

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType;
use arrow::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use arrow_ipc::writer::FileWriter;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use trustbell::formats::table::batch;

use crate::column::{from_array, to_array};
use crate::errors::raise;

const STREAM: &CStr = c"arrow_array_stream";
/// An importer reads the first batch to learn the columns.
const SAVED_BATCH_ROWS: usize = 8192;

#[pyclass(frozen, module = "trustbell._native")]
pub struct Table(pub RecordBatch);

#[pymethods]
impl Table {
    #[staticmethod]
    fn from_columns(columns: Vec<(String, Bound<PyAny>)>) -> PyResult<Self> {
        let mut arrays = Vec::new();
        for (name, column) in &columns {
            arrays.push((name.as_str(), to_array(column)?));
        }
        batch(arrays).map(Self).map_err(raise)
    }

    #[staticmethod]
    fn from_stream(capsule: &Bound<PyCapsule>) -> PyResult<Self> {
        let pointer = capsule.pointer_checked(Some(STREAM))?;
        // SAFETY: a capsule of this name holds a stream. It is moved out, and an empty one is left for the capsule.
        let reader =
            unsafe { RecordBatchStreamReader::from_raw(pointer.as_ptr().cast()) }.map_err(raise)?;
        let schema = reader.schema();
        let batches: Vec<_> = reader.collect::<Result<_, _>>().map_err(raise)?;
        concat_batches(&schema, &batches).map(Self).map_err(raise)
    }

    fn to_stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let batches = RecordBatchIterator::new([Ok(self.0.clone())], self.0.schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), STREAM)
    }

    /// As an Arrow file.
    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.write(path)).map_err(raise)
    }

    fn rows(&self) -> usize {
        self.0.num_rows()
    }

    fn names(&self) -> Vec<&String> {
        self.0
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.name())
            .collect()
    }

    fn metadata(&self) -> BTreeMap<&String, &String> {
        self.0.schema_ref().metadata().iter().collect()
    }

    fn head(&self, rows: usize) -> Self {
        Self(self.0.slice(0, rows.min(self.rows())))
    }

    fn column<'py>(&self, py: Python<'py>, index: usize) -> PyResult<Bound<'py, PyDict>> {
        from_array(py, self.0.column(index))
    }
}

impl Table {
    fn write(&self, path: PathBuf) -> anyhow::Result<()> {
        let mut columns = Vec::new();
        for (name, column) in self.names().into_iter().zip(self.0.columns()) {
            // Each slice of polars' views would be written with the whole column's text.
            let kind = match column.data_type() {
                DataType::Utf8View => &DataType::LargeUtf8,
                DataType::BinaryView => &DataType::LargeBinary,
                other => other,
            };
            columns.push((name.as_str(), cast(column, kind)?));
        }
        let whole = batch(columns)?;
        let file = BufWriter::new(fs_err::File::create(path)?);
        let mut writer = FileWriter::try_new(file, whole.schema_ref())?;
        for start in (0..whole.num_rows()).step_by(SAVED_BATCH_ROWS) {
            writer.write(&whole.slice(start, SAVED_BATCH_ROWS.min(whole.num_rows() - start)))?;
        }
        Ok(writer.finish()?)
    }
}
