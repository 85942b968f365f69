//! Policies as other libraries save them.

mod baselines;
mod cells;
mod columns;
mod d3rlpy;
mod d4rl;
mod found;
pub mod inputs;
mod layouts;
mod onnx;
mod protobuf;
mod settings;
mod table;
mod vecnormalize;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

pub use columns::Wanted;
pub use found::{Found, Sampling, TrainedOn};
pub use onnx::{Ending, FoundGraph};
pub use table::{FoundTable, Rows};

use super::array::Budget;
use super::pickle::Pickle;
use super::{FileType, guarded, torch};
use crate::domain::Normalization;
use crate::formats::policies::{SavedBody, SavedPolicy};
use crate::formats::tensors::TensorFile;

const LARGEST_FILE: u64 = 256 << 20;
/// A dataset of any size may hold a policy, so the room to unpack stops growing at this size.
const LARGEST_BUDGETED: u64 = 8 << 20;

pub enum PolicyFile {
    Perceptron(Found),
    Onnx(FoundGraph),
    Table(FoundTable),
}

/// Only an ONNX model may have `weights` in another file, and several outputs.
pub fn read(path: &Path, weights: Option<&Path>, output_name: Option<&str>) -> Result<PolicyFile> {
    Ok(match FileType::of(path)? {
        FileType::Onnx => {
            let weights = weights.map(whole_file).transpose()?.unwrap_or_default();
            let model = whole_file(path)?;
            PolicyFile::Onnx(guarded(|| onnx::read(&model, &weights, output_name))?)
        }
        FileType::Parquet
        | FileType::Arrow
        | FileType::ArrowStream
        | FileType::Npz
        | FileType::Text
        | FileType::Json
        | FileType::Gzip => PolicyFile::Table(guarded(|| table::read(path))?),
        other => PolicyFile::Perceptron(read_perceptron(path, other)?),
    })
}

/// A policy that the logs hold in some of their columns.
pub fn read_columns(path: &Path, wanted: &Wanted) -> Result<PolicyFile> {
    guarded(|| columns::read(path, wanted)).map(PolicyFile::Table)
}

/// The other file that an ONNX model keeps its weights in, if it does.
pub fn weights_file(path: &Path) -> Result<Option<PathBuf>> {
    match FileType::of(path)? {
        FileType::Onnx => guarded(|| onnx::weights_file(path, &whole_file(path)?)),
        _ => Ok(None),
    }
}

fn read_perceptron(path: &Path, file_type: FileType) -> Result<Found> {
    let budget = Budget::for_file(fs_err::metadata(path)?.len().min(LARGEST_BUDGETED));
    match file_type {
        FileType::Safetensors => own(&TensorFile::parse(&whole_file(path)?)?),
        FileType::StableBaselines3 => baselines::read(&whole_file(path)?, &budget),
        FileType::Hdf5 => guarded(|| d4rl::in_dataset(path, &budget)),
        FileType::TorchZip => layouts::recognise(torch::read(&whole_file(path)?, &budget)?),
        FileType::Pickle => {
            let bytes = whole_file(path)?;
            if torch::is_old_form(&bytes) {
                return layouts::recognise(torch::read(&bytes, &budget)?);
            }
            let pickle = Pickle::parse(&mut &bytes[..])?;
            match d3rlpy::is_model(pickle.root()) {
                true => d3rlpy::read(pickle.root(), &budget),
                false => d4rl::in_pickle(pickle.root(), &budget),
            }
        }
        FileType::Folder => bail!("it is {}", name_folder(path)),
        other => bail!("it is {other}"),
    }
}

/// The statistics in a `vecnormalize.pkl`, unless it leaves observations alone.
pub fn read_vecnormalize(path: &Path) -> Result<Option<Normalization>> {
    let file_type = FileType::of(path)?;
    ensure!(file_type == FileType::Pickle, "it is {file_type}");
    let bytes = whole_file(path)?;
    let pickle = Pickle::parse(&mut &bytes[..])?;
    vecnormalize::statistics(pickle.root(), &Budget::for_file(0))
}

fn whole_file(path: &Path) -> Result<Vec<u8>> {
    ensure!(
        fs_err::metadata(path)?.len() <= LARGEST_FILE,
        "it is larger than the limit of 256 MiB"
    );
    Ok(fs_err::read(path)?)
}

fn name_folder(folder: &Path) -> &'static str {
    let has = |name: &str| folder.join(name).exists();
    if has("policy.pth") && has("data") {
        "an unpacked Stable-Baselines3 model: give its zip"
    } else if has("saved_model.pb") {
        "a TensorFlow SavedModel"
    } else if has("rllib_checkpoint.json") {
        "an RLlib checkpoint"
    } else if has("data/metadata.json") {
        "a Minari dataset, and logs go to `load_dataset`"
    } else {
        "a folder"
    }
}

fn own(file: &TensorFile) -> Result<Found> {
    ensure!(
        file.shape("layers.0.weight").is_some(),
        "it is a safetensors file, but its tensors ({}) are not those of trustbell's policies",
        layouts::listed(file.names())
    );
    let policy = SavedPolicy::from_file(file)?;
    let SavedBody::Perceptron(perceptron) = policy.body else {
        bail!("it is a stored table or graph: give the file that it was read from");
    };
    let samplings = [
        ("mode", Sampling::OnRequest),
        ("sample", Sampling::ByDefault),
    ];
    Ok(Found {
        activation: Some(perceptron.activation),
        head: policy.head,
        log_std: perceptron.log_std,
        sampling: file
            .choice("actions", &samplings)?
            .unwrap_or(Sampling::OnRequest),
        labels: policy.labels,
        output_clip: perceptron.output_clip,
        normalization: perceptron.normalization,
        bounds: file.bounds()?,
        range: policy.range,
        env: file.metadata.get("env").cloned(),
        ..Found::new(None, perceptron.weights)
    })
}
