//! Policies as other libraries save them.

mod baselines;
mod layouts;

use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::archive::Archive;
use super::array::Budget;
use super::pickle::Pickle;
use super::torch::{self, Tensors};
use super::{Container, guarded, hdf5};
use crate::domain::{Bounds, Normalization, Squash};
use crate::formats::tensors::TensorFile;
use crate::nn::{Activation, Weights};

const LARGEST_FILE: u64 = 256 << 20;

/// What a file says of a policy. What it leaves open is `None`.
pub struct Found {
    /// The library whose layout it is, unless that is ours.
    pub origin: Option<&'static str>,
    pub weights: Weights,
    pub activation: Option<Activation>,
    /// The library's code has the activation, and not the file. So a user may know better.
    pub activation_is_customary: bool,
    pub output: Squash,
    pub output_clip: Option<f32>,
    pub normalization: Option<Normalization>,
    pub bounds: Option<Vec<Bounds>>,
    pub env: Option<String>,
    pub is_stochastic: bool,
    /// It shows signs of having been trained on normalised observations.
    pub lacks_normalization: bool,
}

impl Found {
    fn new(origin: &'static str, weights: Weights) -> Self {
        Self {
            origin: Some(origin),
            weights,
            activation: None,
            activation_is_customary: false,
            output: Squash::Tanh,
            output_clip: None,
            normalization: None,
            bounds: None,
            env: None,
            is_stochastic: false,
            lacks_normalization: false,
        }
    }
}

fn whole_file(path: &Path) -> Result<Vec<u8>> {
    ensure!(
        fs_err::metadata(path)?.len() <= LARGEST_FILE,
        "it is larger than the limit of 256 MiB"
    );
    Ok(fs_err::read(path)?)
}

pub fn read(path: &Path) -> Result<Found> {
    ensure!(!path.is_dir(), "it is a folder");
    let budget = Budget::for_file(fs_err::metadata(path)?.len().min(LARGEST_FILE / 32));
    match Container::of(path)? {
        Container::Hdf5 => guarded(|| in_dataset(path, &budget)),
        Container::Zip => {
            let bytes = whole_file(path)?;
            let mut archive = Archive::open(Cursor::new(&bytes[..]))?;
            match archive.names().iter().any(|name| name == "policy.pth") {
                true => baselines::read(&mut archive, &budget),
                false => layouts::recognise(torch::read_zip(&bytes, &budget)?, |_| None),
            }
        }
        Container::Pickle => {
            let bytes = whole_file(path)?;
            if torch::is_old_form(&bytes) {
                return layouts::recognise(torch::read_old_form(&bytes, &budget)?, |_| None);
            }
            let (pickle, mut tensors) = (Pickle::parse(&mut &bytes[..])?, Tensors::new());
            if let Some(class) = pickle
                .root()
                .class()
                .filter(|&class| class != "OrderedDict")
            {
                bail!(
                    "it is a pickled `{class:.60}`, and the only plain pickles that are read are D4RL's dicts of arrays"
                );
            }
            for (name, value) in pickle.root().entries() {
                tensors.extend(
                    value
                        .array(&budget)?
                        .filter(|it| !it.shape.is_empty())
                        .map(|it| (name.replace('/', "."), it)),
                );
            }
            layouts::recognise(tensors, |name| {
                Some(pickle.root().get(name)?.text()?.to_owned())
            })
        }
        _ => own(&TensorFile::parse(&whole_file(path)?)
            .context("it is not from Stable-Baselines3, `torch.save` or D4RL")?),
    }
}

fn own(file: &TensorFile) -> Result<Found> {
    let policy = file.policy()?;
    Ok(Found {
        origin: None,
        activation: Some(policy.activation),
        output: policy.output,
        output_clip: policy.output_clip,
        normalization: policy.normalization,
        bounds: file.bounds()?,
        env: file.metadata.get("env").cloned(),
        ..Found::new("", policy.weights)
    })
}

/// A D4RL dataset keeps its behaviour policy under `metadata/policy`.
fn in_dataset(path: &Path, budget: &Budget) -> Result<Found> {
    let file = hdf5::open(path, budget)?;
    let datasets = hdf5::datasets(
        &file
            .group("metadata/policy")
            .context("it has no `metadata/policy`")?,
    )?;
    let arrays = datasets.iter().filter(|(name, _)| name.contains('/'));
    let tensors =
        arrays.map(|(name, dataset)| Ok((name.replace('/', "."), hdf5::read(dataset, budget)?)));
    layouts::recognise(tensors.collect::<Result<_>>()?, |name| {
        datasets.get(name)?.read_string().ok()
    })
}

/// The statistics in a `vecnormalize.pkl`, unless it leaves observations alone.
pub fn read_vecnormalize(path: &Path) -> Result<Option<Normalization>> {
    let bytes = whole_file(path)?;
    baselines::normalization(Pickle::parse(&mut &bytes[..])?.root(), &Budget::for_file(0))
}
