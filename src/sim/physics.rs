//! MuJoCo's own models and data, which know of no task.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use mujoco_rs::wrappers::mj_data::MjData;
use mujoco_rs::wrappers::mj_model::MjModel;

use super::{asset_paths, library};

pub const MUJOCO_VERSION: &str = "3.17.0";

pub(super) type Data = MjData<Arc<MjModel>>;

pub(super) fn from_text(xml: &str) -> Result<MjModel> {
    library::load()?;
    Ok(MjModel::from_xml_string(xml)?)
}

/// An MJCF file with all that it includes, in MuJoCo's binary form.
///
/// That form names each mesh and texture by the path that it was read from, which depends on the working directory.
/// So they are renamed, as if the file lay in the folder `as_if_in`.
pub fn compile_file(path: &Path, as_if_in: &Path) -> Result<Vec<u8>> {
    library::load()?;
    // From a relative path, MuJoCo fails to find the meshes of a file that is included from a subfolder.
    let path = asset_paths::reduced(&std::path::absolute(path)?);
    let mut model = MjModel::from_xml(&path)?;
    asset_paths::rename(&mut model, path.parent().unwrap_or(&path), as_if_in);
    let mut bytes = vec![0; model.size()];
    model.save_to_buffer(&mut bytes)?;
    Ok(bytes)
}

/// Only for what `compile_file` gave: MuJoCo trusts the binary form.
pub fn from_compiled(bytes: &[u8]) -> Result<MjModel> {
    library::load()?;
    Ok(MjModel::from_buffer(bytes)?)
}
