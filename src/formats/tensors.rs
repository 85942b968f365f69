//! safetensors files.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use bytemuck::Pod;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use super::Metadata;

#[derive(Default)]
pub struct TensorFile {
    pub metadata: Metadata,
    tensors: BTreeMap<String, Tensor>,
}

#[derive(Clone)]
struct Tensor {
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

pub trait Element: Pod {
    const DTYPE: Dtype;
    fn from_f64(value: f64) -> Self;
}

impl Element for f32 {
    const DTYPE: Dtype = Dtype::F32;
    fn from_f64(value: f64) -> Self {
        value as f32
    }
}

impl Element for u8 {
    const DTYPE: Dtype = Dtype::U8;
    fn from_f64(value: f64) -> Self {
        value as u8
    }
}

impl Element for f64 {
    const DTYPE: Dtype = Dtype::F64;
    fn from_f64(value: f64) -> Self {
        value
    }
}

impl TensorFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&fs_err::read(path)?)
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let file = SafeTensors::deserialize(bytes).context("it is not a whole safetensors file")?;
        let (_, header) = SafeTensors::read_metadata(bytes)?;
        let metadata = header.metadata().clone().unwrap_or_default();
        let mut tensors = BTreeMap::new();
        for (name, view) in file.iter() {
            let tensor = Tensor {
                dtype: view.dtype(),
                shape: view.shape().to_vec(),
                bytes: view.data().to_vec(),
            };
            tensors.insert(name.to_owned(), tensor);
        }
        Ok(Self {
            metadata: metadata.into_iter().collect(),
            tensors,
        })
    }

    /// The safetensors crate writes metadata in a random order, so it cannot give the same bytes twice.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut header = serde_json::Map::new();
        header.insert("__metadata__".into(), json!(self.metadata));
        let mut start = 0;
        for (name, tensor) in &self.tensors {
            let end = start + tensor.bytes.len();
            let entry =
                json!({"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, end]});
            header.insert(name.clone(), entry);
            start = end;
        }
        let mut header = json!(header).to_string().into_bytes();
        header.resize(header.len().next_multiple_of(8), b' ');

        let mut bytes = (header.len() as u64).to_le_bytes().to_vec();
        bytes.reserve_exact(header.len() + start);
        bytes.extend(header);
        for tensor in self.tensors.values() {
            bytes.extend_from_slice(&tensor.bytes);
        }
        bytes
    }

    pub fn put<T: Element>(&mut self, name: &str, shape: &[usize], values: &[T]) {
        let tensor = Tensor {
            dtype: T::DTYPE,
            shape: shape.to_vec(),
            bytes: bytemuck::cast_slice(values).to_vec(),
        };
        self.tensors.insert(name.to_owned(), tensor);
    }

    pub fn put_list<T: Element>(&mut self, name: &str, values: &[T]) {
        self.put(name, &[values.len()], values);
    }

    /// Adds the tensors of another file, with a prefix on their names.
    pub fn put_file(&mut self, prefix: &str, other: &Self) {
        for (name, tensor) in &other.tensors {
            self.tensors
                .insert(format!("{prefix}{name}"), tensor.clone());
        }
    }

    /// The tensors that `put_file` added.
    pub fn file(&self, prefix: &str) -> Self {
        let inner = self
            .tensors
            .iter()
            .filter_map(|(name, it)| Some((name.strip_prefix(prefix)?.to_owned(), it.clone())));
        Self {
            metadata: Metadata::new(),
            tensors: inner.collect(),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(name).map(|tensor| &tensor.shape[..])
    }

    pub fn values<T: Element>(&self, name: &str) -> Result<Vec<T>> {
        let tensor = self
            .tensors
            .get(name)
            .with_context(|| format!("it has no tensor `{name}`"))?;
        Ok(match tensor.dtype {
            dtype if dtype == T::DTYPE => tensor
                .bytes
                .chunks_exact(size_of::<T>())
                .map(bytemuck::pod_read_unaligned)
                .collect(),
            Dtype::F64 => self.values(name)?.into_iter().map(T::from_f64).collect(),
            Dtype::F32 => self
                .values::<f32>(name)?
                .into_iter()
                .map(|value| T::from_f64(value.into()))
                .collect(),
            dtype => bail!("its tensor `{name}` holds {dtype}, not {}", T::DTYPE),
        })
    }

    /// A value of the metadata.
    pub fn field<T: std::str::FromStr>(&self, name: &str) -> Result<T> {
        let text = self
            .metadata
            .get(name)
            .with_context(|| format!("its metadata has no `{name}`"))?;
        text.parse().ok().with_context(|| {
            format!("its metadata has `{name}: {text}`, which is not a valid value")
        })
    }

    pub fn optional_field<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        let is_there = self.metadata.contains_key(name);
        is_there.then(|| self.field(name)).transpose()
    }

    /// What the metadata's word under `name` stands for.
    pub fn choice<T: Copy>(&self, name: &str, meanings: &[(&str, T)]) -> Result<Option<T>> {
        let Some(given) = self.metadata.get(name) else {
            return Ok(None);
        };
        if let Some(&(_, meaning)) = meanings.iter().find(|(word, _)| word == given) {
            return Ok(Some(meaning));
        }
        let words: Vec<_> = meanings.iter().map(|(word, _)| *word).collect();
        bail!(
            "its `{name}` is `{given:.60}`, not `{}`",
            words.join("` or `")
        )
    }

    pub fn set_field(&mut self, name: &str, value: impl ToString) {
        self.metadata.insert(name.to_owned(), value.to_string());
    }
}
