//! `init`.

use std::fmt::Write as _;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::Result;

use super::exit::{SUCCESS, bad_call};
use crate::kind::Registration;
use crate::manifest::json_schema;

const SCHEMA_FILE: &str = "trustbell.schema.json";
const POLICY_FILE: &str = "Hopper-v4.safetensors";
const POLICY: &[u8] = include_bytes!("../../pipelines/policies/Hopper-v4.safetensors");

pub fn init(path: &Path, kinds: &[Registration], out: &mut String) -> Result<u8> {
    let is_manifest = path
        .extension()
        .is_some_and(|ending| ending == "yaml" || ending == "yml");
    let manifest = if is_manifest {
        path.to_owned()
    } else {
        path.join("study.yaml")
    };
    let manifest = manifest.strip_prefix(".").unwrap_or(&manifest);
    if manifest.symlink_metadata().is_ok() {
        return Err(taken(manifest));
    }
    if let Some(folder) = manifest.parent() {
        fs_err::create_dir_all(folder)?;
    }
    create(&manifest.with_file_name(POLICY_FILE), POLICY)?;
    create(manifest, include_bytes!("starter.yaml"))?;
    let schema = format!("{:#}\n", json_schema(kinds));
    fs_err::write(manifest.with_file_name(SCHEMA_FILE), schema)?;
    writeln!(
        out,
        "Wrote {}, a policy for it to evaluate, and a schema for your editor.",
        manifest.display()
    )?;
    writeln!(out, "Next: trustbell run {}", manifest.display())?;
    Ok(SUCCESS)
}

/// A file that is there already stays, and must have these bytes.
fn create(path: &Path, bytes: &[u8]) -> Result<()> {
    match fs_err::File::create_new(path) {
        Ok(mut file) => Ok(file.write_all(bytes)?),
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        Err(_) if fs_err::read(path).is_ok_and(|there| there == bytes) => Ok(()),
        Err(_) => Err(taken(path)),
    }
}

fn taken(path: &Path) -> anyhow::Error {
    let message = format!("{} exists already", path.display());
    bad_call(
        message,
        "name another file or folder: `trustbell init PATH`",
    )
}
