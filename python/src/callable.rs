//! Policies and value functions. Their matrices cross as the bytes of float32, row by row.

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use trustbell::domain::{self, Actions, distribution_at};
use trustbell::facts::Facts;
use trustbell::nn::Matrix;
use trustbell::parallel;
use trustbell::random::Streams;
use trustbell::study::Described;

use crate::errors::raise;

const CHUNK: usize = 256;
const MANY_ROWS: usize = 4096;

fn matrix(bytes: &[u8], width: usize) -> Matrix {
    let values: Vec<f32> = bytemuck::pod_collect_to_vec(bytes);
    Matrix::from_values(values.len() / width, width, &values)
}

/// For a few rows, starting threads would take longer than the work.
fn on_enough_cores<T: Send>(
    rows: usize,
    work: impl FnOnce() -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    if rows < MANY_ROWS {
        work()
    } else {
        parallel::on_all_cores(work)
    }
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
    ) -> PyResult<Bound<'py, PyByteArray>> {
        let (function, _) = &self.0;
        let steps: Vec<u64> = bytemuck::pod_collect_to_vec(steps);
        let compute = || Ok(function.values(&matrix(pairs, width), |row| steps[row] as usize));
        let values = py
            .detach(|| on_enough_cores(steps.len(), compute))
            .map_err(raise)?;
        Ok(PyByteArray::new(py, bytemuck::cast_slice(&values)))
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
        let row_size = width * size_of::<f32>();
        let streams = Streams::new("called policy", &[seed]);
        let act = |(number, chunk): (u64, &[u8])| {
            let mut actions = Actions::default();
            policy.act(
                &matrix(chunk, width),
                &mut streams.stream(number),
                &mut actions,
            )?;
            anyhow::Ok(actions.values.values())
        };
        let act_on_all = || {
            let chunks = (0..).zip(obs.chunks(CHUNK * row_size)).collect();
            Ok(parallel::try_map(chunks, act)?.concat())
        };
        let rows = obs.len() / row_size;
        let values = py
            .detach(|| on_enough_cores(rows, act_on_all))
            .map_err(raise)?;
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
            let obs = matrix(obs, width);
            let compute = || distribution_at(&**policy, &obs, width);
            let distribution = py.detach(|| on_enough_cores(obs.rows(), compute));
            values = distribution.map_err(raise)?.parameters().values();
        }
        Ok(PyByteArray::new(py, bytemuck::cast_slice(&values)))
    }
}
