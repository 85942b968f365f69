//! Policies and value functions. Their matrices cross as the bytes of float32, row by row.

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use trustbell::domain::{self, Actions, distribution_at};
use trustbell::facts::Facts;
use trustbell::nn::Matrix;
use trustbell::random::Streams;
use trustbell::study::Described;

use crate::errors::raise;

const CHUNK: usize = 256;

fn matrix(bytes: &[u8], width: usize) -> Matrix {
    let values: Vec<f32> = bytemuck::pod_collect_to_vec(bytes);
    Matrix::from_values(values.len() / width, width, &values)
}

#[pyclass(frozen, module = "trustbell._native")]
pub struct ValueFunction(pub Described<domain::ValueFunction>);

#[pymethods]
impl ValueFunction {
    fn facts(&self) -> Facts {
        self.0.1.clone()
    }

    /// Q as float64, at each row of [s, a]. `steps` are uint64.
    fn values<'py>(
        &self,
        py: Python<'py>,
        pairs: &[u8],
        width: usize,
        steps: &[u8],
    ) -> Bound<'py, PyByteArray> {
        let (function, _) = &self.0;
        let steps: Vec<u64> = bytemuck::pod_collect_to_vec(steps);
        let values =
            py.detach(|| function.values(&matrix(pairs, width), |row| steps[row] as usize));
        PyByteArray::new(py, bytemuck::cast_slice(&values))
    }
}

#[pyclass(frozen, module = "trustbell._native")]
pub struct Policy(pub Described<Box<dyn domain::Policy>>);

#[pymethods]
impl Policy {
    fn facts(&self) -> Facts {
        self.0.1.clone()
    }

    /// A discrete action is one-hot.
    fn act<'py>(
        &self,
        py: Python<'py>,
        obs: &[u8],
        width: usize,
        seed: u64,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let (policy, _) = &self.0;
        let act = || {
            let mut stream = Streams::new("called policy", &[seed]).stream(0);
            let mut actions = Actions::default();
            let mut values = Vec::new();
            for chunk in obs.chunks(CHUNK * width * size_of::<f32>()) {
                policy.act(&matrix(chunk, width), &mut stream, &mut actions)?;
                values.extend(actions.values.values());
            }
            anyhow::Ok(values)
        };
        let values = py.detach(act).map_err(raise)?;
        Ok(PyByteArray::new(py, bytemuck::cast_slice(&values)))
    }

    fn probabilities<'py>(
        &self,
        py: Python<'py>,
        obs: &[u8],
        width: usize,
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let (policy, _) = &self.0;
        let mut values = Vec::new();
        if !obs.is_empty() {
            let distribution = py.detach(|| distribution_at(&**policy, &matrix(obs, width), width));
            values = distribution.map_err(raise)?.parameters().values();
        }
        Ok(PyByteArray::new(py, bytemuck::cast_slice(&values)))
    }
}
