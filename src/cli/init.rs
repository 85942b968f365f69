//! `init`.

use std::fmt::Write as _;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::Result;

use super::{SUCCESS, bad_call};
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
    let (schema, policy) = (
        manifest.with_file_name(SCHEMA_FILE),
        manifest.with_file_name(POLICY_FILE),
    );
    let taken = |path: &Path| {
        bad_call(
            format!("{} exists already", path.display()),
            "name another file or folder: `trustbell init PATH`",
        )
    };
    if manifest.symlink_metadata().is_ok() {
        return Err(taken(manifest));
    }
    manifest.parent().map(fs_err::create_dir_all).transpose()?;
    for (path, bytes) in [
        (policy.as_path(), POLICY),
        (manifest, include_bytes!("starter.yaml")),
    ] {
        match fs_err::File::create_new(path) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error.into()),
            Err(_) if fs_err::read(path).is_ok_and(|there| there == bytes) => {}
            Err(_) => return Err(taken(path)),
            Ok(mut file) => file.write_all(bytes)?,
        }
    }
    fs_err::write(schema, format!("{:#}\n", json_schema(kinds)))?;
    writeln!(
        out,
        "Wrote {}, a policy for it to evaluate, and a schema for your editor.",
        manifest.display()
    )?;
    writeln!(out, "Next: trustbell run {}", manifest.display())?;
    Ok(SUCCESS)
}
