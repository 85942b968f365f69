//! Arrow's arrays as plain data, which NumPy can make and take without any Arrow library.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, DictionaryArray, FixedSizeListArray, Int32Array,
    LargeListArray, LargeStringArray, make_array,
};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, TimeUnit};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyByteArray, PyDict, PyString};
use trustbell::formats::table::as_numbers;

use crate::errors::raise;

/// NumPy's names. A flag takes a byte there and a bit here, so it is converted.
const NUMBERS: [(&str, DataType); 15] = [
    ("int8", DataType::Int8),
    ("int16", DataType::Int16),
    ("int32", DataType::Int32),
    ("int64", DataType::Int64),
    ("uint8", DataType::UInt8),
    ("uint16", DataType::UInt16),
    ("uint32", DataType::UInt32),
    ("uint64", DataType::UInt64),
    ("float16", DataType::Float16),
    ("float32", DataType::Float32),
    ("float64", DataType::Float64),
    ("datetime64[s]", DataType::Timestamp(TimeUnit::Second, None)),
    (
        "datetime64[ms]",
        DataType::Timestamp(TimeUnit::Millisecond, None),
    ),
    (
        "datetime64[us]",
        DataType::Timestamp(TimeUnit::Microsecond, None),
    ),
    (
        "datetime64[ns]",
        DataType::Timestamp(TimeUnit::Nanosecond, None),
    ),
];

/// A dict with one of these sets of keys.
#[derive(FromPyObject)]
pub enum Column<'py> {
    #[pyo3(from_item_all)]
    Numbers { dtype: String, bytes: PyBackedBytes },
    #[pyo3(from_item_all)]
    Texts { texts: Vec<Option<PyBackedStr>> },
    /// The codes are places in `categories`, or −1 for null.
    #[pyo3(from_item_all)]
    Categories {
        codes: Bound<'py, PyAny>,
        categories: Bound<'py, PyAny>,
    },
    #[pyo3(from_item_all)]
    Vectors {
        width: i32,
        items: Bound<'py, PyAny>,
    },
    #[pyo3(from_item_all)]
    Lists {
        lengths: Bound<'py, PyAny>,
        items: Bound<'py, PyAny>,
    },
}

fn numbers(dtype: &str, bytes: PyBackedBytes) -> Result<ArrayRef> {
    if dtype == "bool" {
        return Ok(cast(&numbers("uint8", bytes)?, &DataType::Boolean)?);
    }
    let known = NUMBERS.iter().find(|(name, _)| *name == dtype);
    let (_, kind) = known.with_context(|| format!("a table cannot hold {dtype}"))?;
    let data = ArrayData::builder(kind.clone())
        .len(bytes.len() / kind.primitive_width().unwrap_or(1))
        .add_buffer(Buffer::from(bytes::Bytes::from_owner(bytes)))
        .align_buffers(true);
    Ok(make_array(data.build()?))
}

pub fn to_array(column: &Bound<PyAny>) -> PyResult<ArrayRef> {
    let field = |items: &ArrayRef| Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Ok(match column.extract()? {
        Column::Numbers { dtype, bytes } => numbers(&dtype, bytes).map_err(raise)?,
        Column::Texts { texts } => Arc::new(LargeStringArray::from_iter(texts)),
        Column::Categories { codes, categories } => {
            let codes = cast(&to_array(&codes)?, &DataType::Int32).map_err(raise)?;
            let codes = codes.as_primitive::<Int32Type>().iter();
            let codes: Int32Array = codes.map(|code| code.filter(|&code| code >= 0)).collect();
            Arc::new(DictionaryArray::try_new(codes, to_array(&categories)?).map_err(raise)?)
        }
        Column::Vectors { width, items } => {
            let items = to_array(&items)?;
            Arc::new(FixedSizeListArray::try_new(field(&items), width, items, None).map_err(raise)?)
        }
        Column::Lists { lengths, items } => {
            let lengths = cast(&to_array(&lengths)?, &DataType::Int64).map_err(raise)?;
            let lengths = lengths.as_primitive::<Int64Type>().values().iter();
            let offsets = OffsetBuffer::from_lengths(lengths.map(|&length| length as usize));
            let items = to_array(&items)?;
            Arc::new(LargeListArray::try_new(field(&items), offsets, items, None).map_err(raise)?)
        }
    })
}

/// The same dicts, but for categories. Numbers with nulls become floats with NaN, and whatever NumPy lacks becomes text.
pub fn from_array<'py>(py: Python<'py>, array: &ArrayRef) -> PyResult<Bound<'py, PyDict>> {
    let column = PyDict::new(py);
    let put_numbers = |dtype: &str, bytes: &[u8]| {
        column.set_item("dtype", dtype)?;
        column.set_item("bytes", PyByteArray::new(py, bytes))
    };
    let kind = array.data_type();
    let dtype = NUMBERS
        .iter()
        .find(|(_, own)| own == kind)
        .map(|(name, _)| *name);
    match kind {
        DataType::Dictionary(_, values) => {
            return from_array(py, &cast(array, values).map_err(raise)?);
        }
        DataType::FixedSizeList(_, width) => {
            column.set_item("width", width)?;
            column.set_item(
                "items",
                from_array(py, array.as_fixed_size_list().values())?,
            )?;
        }
        DataType::List(item) | DataType::LargeList(item) => {
            let lists = cast(array, &DataType::LargeList(item.clone())).map_err(raise)?;
            let lists = lists.as_list::<i64>();
            column.set_item("offsets", lists.value_offsets())?;
            column.set_item("items", from_array(py, lists.values())?)?;
        }
        DataType::Boolean if array.null_count() == 0 => {
            let flags: Vec<_> = array.as_boolean().values().iter().map(u8::from).collect();
            put_numbers("bool", &flags)?;
        }
        _ if let Some(dtype) = dtype
            && array.null_count() == 0 =>
        {
            let data = array.to_data();
            let size = kind.primitive_width().unwrap_or(1);
            put_numbers(
                dtype,
                &data.buffers()[0][size * data.offset()..][..size * data.len()],
            )?;
        }
        _ if kind.is_numeric() || *kind == DataType::Boolean => {
            put_numbers(
                "float64",
                bytemuck::cast_slice(&as_numbers(array).map_err(raise)?),
            )?;
        }
        _ => column.set_item("texts", texts(py, array)?)?,
    }
    Ok(column)
}

/// A sweep repeats its labels in every row, so equal texts share one object.
fn texts<'py>(py: Python<'py>, array: &ArrayRef) -> PyResult<Vec<Option<Bound<'py, PyString>>>> {
    let array = cast(array, &DataType::LargeUtf8).map_err(raise)?;
    let mut objects = HashMap::new();
    let mut object = |text| {
        objects
            .entry(text)
            .or_insert_with(|| PyString::new(py, text))
            .clone()
    };
    Ok(array
        .as_string::<i64>()
        .iter()
        .map(|text| text.map(&mut object))
        .collect())
}
