//! An exact value function in a safetensors file.

use anyhow::{Result, bail};

use super::tensors::TensorFile;
use crate::domain::{StateIndex, ValueTable};
use crate::nn::Matrix;

impl TensorFile {
    pub fn from_value_table(table: &ValueTable) -> Self {
        let obs = &table.states.obs;
        let mut file = Self::default();
        file.put("states", &[obs.rows(), obs.cols()], &obs.values());
        let shape = [table.by_steps_left.len(), obs.rows(), table.actions];
        file.put("q", &shape, &table.by_steps_left.concat());
        file
    }

    /// There is none in the file of a network.
    pub fn value_table(&self) -> Result<Option<ValueTable>> {
        let (states, width, actions) = match (self.shape("states"), self.shape("q")) {
            (None, _) => return Ok(None),
            (Some(&[states, width]), Some(&[_, _, actions])) => (states, width, actions),
            _ => bail!("its `states` and `q` are no table"),
        };
        let q = self.values::<f32>("q")?;
        Ok(Some(ValueTable {
            states: StateIndex::of(&Matrix::from_values(states, width, &self.values("states")?)),
            actions,
            by_steps_left: q.chunks(states * actions).map(<[f32]>::to_vec).collect(),
        }))
    }
}
