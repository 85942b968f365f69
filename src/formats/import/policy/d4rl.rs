//! D4RL's and DOPE's policies: arrays under names such as `fc0/weight`, in a pickled dict or inside a dataset.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::found::Found;
use super::layouts::{self, D4rlSettings, listed};
use crate::formats::import::array::Budget;
use crate::formats::import::hdf5;
use crate::formats::import::pickle::Object;
use crate::formats::import::torch::{Tensors, refuse_statistics};

pub fn in_pickle(root: Object, budget: &Budget) -> Result<Found> {
    refuse_other_pickles(root)?;
    refuse_statistics(root)?;
    let mut tensors = Tensors::new();
    for (name, value) in root.entries() {
        if let Some(array) = value.array(budget)?
            && !array.shape.is_empty()
        {
            tensors.insert(name.replace('/', "."), array);
        }
    }
    ensure!(
        !tensors.is_empty(),
        "it is a pickled dict with no array among its entries ({})",
        listed(root.entries().map(|(name, _)| name))
    );
    let text = |name| Some(root.get(name)?.text()?.to_owned());
    let settings = D4rlSettings {
        nonlinearity: text("nonlinearity"),
        output_distribution: text("output_distribution"),
    };
    layouts::recognise_with(tensors, &settings)
}

fn refuse_other_pickles(root: Object) -> Result<()> {
    const ONLY_D4RL: &str = "the only plain pickles that are read are D4RL's flat dicts of arrays";
    match root.class() {
        None | Some("OrderedDict") => {}
        Some("VecNormalize") => {
            bail!(
                "it is a pickled `VecNormalize`: give it as `vecnormalize`, and the model's zip as `path`"
            )
        }
        Some(class) => bail!("it is a pickled `{class:.60}`, and {ONLY_D4RL}"),
    }
    let has = |name| root.get(name).is_some();
    if has("last_fc/weight") {
        return Ok(());
    }
    if root.items().next().is_some() {
        bail!("it is a pickled list or tuple, and {ONLY_D4RL}");
    }
    if has("rewards") || has("reward") {
        bail!("it is a pickled dataset, and not a policy");
    }
    if let Some((name, _)) = root
        .entries()
        .find(|(_, value)| value.entries().next().is_some())
    {
        bail!("it is a pickle of nested dicts, such as its `{name:.60}`, and {ONLY_D4RL}");
    }
    Ok(())
}

/// A D4RL dataset keeps its behaviour policy under `metadata/policy`.
pub fn in_dataset(path: &Path, budget: &Budget) -> Result<Found> {
    let file = hdf5::open(path, budget)?;
    let Ok(group) = file.group("metadata/policy") else {
        if file.group("model_weights").is_ok() || file.group("layers").is_ok() {
            bail!("it is a Keras model");
        }
        bail!("it is an HDF5 file without D4RL's `metadata/policy`, and logs go to `load_dataset`");
    };
    let datasets = hdf5::datasets(&group)?;
    let mut tensors = Tensors::new();
    for (name, dataset) in &datasets {
        if name.contains('/') {
            tensors.insert(name.replace('/', "."), hdf5::read(dataset, budget)?);
        }
    }
    let text = |name: &str| datasets.get(name)?.read_string().ok();
    let settings = D4rlSettings {
        nonlinearity: text("nonlinearity"),
        output_distribution: text("output_distribution"),
    };
    layouts::recognise_with(tensors, &settings)
}
