//! Finished policies and value functions, for a program to call.

use anyhow::Result;

use super::loaded::Study;
use crate::domain::{Policy, ValueFunction};
use crate::facts::Facts;
use crate::formats::tensors::TensorFile;
use crate::manifest::Error;
use crate::stages::{ESTIMATOR_FILE, POLICY_FILE, policy_in, value_function_in};

/// With the [facts](crate::stages::facts) that say what its observations and actions are.
pub type Described<T> = (T, Facts);

impl Study<'_> {
    /// That of the one instance of a stage that the filters leave.
    pub fn value_function(
        &self,
        stage: &str,
        filters: &[(String, String)],
    ) -> Result<Described<ValueFunction>> {
        self.ensure_it_makes(stage, "estimator")?;
        let sweep = self.files(stage, ESTIMATOR_FILE, filters)?;
        let (artifact, path) = sweep.only()?;
        let function = value_function_in(&TensorFile::read(&path)?, artifact)?;
        Ok((function, artifact.facts.clone()))
    }

    /// That of the one instance of a stage that the filters leave.
    pub fn policy(
        &self,
        stage: &str,
        filters: &[(String, String)],
    ) -> Result<Described<Box<dyn Policy>>> {
        self.ensure_it_makes(stage, "policy")?;
        let sweep = self.files(stage, POLICY_FILE, filters)?;
        let (artifact, path) = sweep.only()?;
        let policy = policy_in(&TensorFile::read(&path)?, artifact, &Facts::new())?;
        Ok((policy, artifact.facts.clone()))
    }

    fn ensure_it_makes(&self, stage: &str, wanted: &str) -> Result<(), Error> {
        if self.stage_named(stage)?.products.makes == wanted {
            return Ok(());
        }
        let stages = self.manifest().stages.iter();
        let others: Vec<_> = stages
            .filter(|it| it.products.makes == wanted)
            .map(|it| it.name.as_str())
            .collect();
        let help = match others.is_empty() {
            true => "no stage of this study does".into(),
            false => format!("these do: {}", others.join(", ")),
        };
        Err(Error::unplaced(
            format!("the stage `{stage}` makes no {wanted}"),
            help,
        ))
    }
}
