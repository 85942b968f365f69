//! The paths of meshes and textures that a compiled model keeps. They play no part in a simulation.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use mujoco_rs::wrappers::mj_model::MjModel;

/// Each array of a model starts at a multiple of this many bytes.
const ALIGNMENT: usize = 64;

/// Without `.` and with each `folder/..` cancelled, as MuJoCo spells a path.
pub fn reduced(path: &Path) -> PathBuf {
    let mut reduced = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if reduced.file_name().is_some() => drop(reduced.pop()),
            _ => reduced.push(part),
        }
    }
    reduced
}

/// What the absolute path `asset` would be called if `folder` were called `new_folder`.
fn moved(asset: &Path, folder: &Path, new_folder: &Path) -> PathBuf {
    let mut path = new_folder.to_owned();
    for ancestor in folder.ancestors() {
        if let Ok(rest) = asset.strip_prefix(ancestor) {
            return reduced(&path.join(rest));
        }
        path.push("..");
    }
    asset.to_owned()
}

/// Makes a model that was compiled in `folder` equal to one compiled in `new_folder`.
pub fn rename(model: &mut MjModel, folder: &Path, new_folder: &Path) {
    let old_texts: Vec<u8> = bytemuck::cast_slice(model.paths()).to_vec();
    let mut new_texts = Vec::new();
    let mut new_addresses = HashMap::new();
    let mut old_address = 0;
    for text in old_texts.split_inclusive(|&byte| byte == 0) {
        new_addresses.insert(old_address as i32, new_texts.len() as i32);
        old_address += text.len();
        // The texts also hold the media types of textures, which never start with a slash.
        let old = Path::new(OsStr::from_bytes(&text[..text.len() - 1]));
        let new = moved(old, folder, new_folder);
        let fits = new.as_os_str().len() <= old.as_os_str().len();
        new_texts.extend(if fits { &new } else { old }.as_os_str().as_bytes());
        new_texts.push(0);
    }
    if new_texts == old_texts {
        return;
    }

    let readdress = |addresses: &mut [i32]| {
        for address in addresses {
            *address = new_addresses.get(address).copied().unwrap_or(*address);
        }
    };
    let freed =
        old_texts.len().next_multiple_of(ALIGNMENT) - new_texts.len().next_multiple_of(ALIGNMENT);
    // SAFETY: the new texts are no longer than the old, each ends in NUL, and each address moves with its text. The
    // two sizes only shrink, to what MuJoCo would have allocated for the new texts.
    unsafe {
        model.paths_mut()[..new_texts.len()].copy_from_slice(bytemuck::cast_slice(&new_texts));
        readdress(model.mesh_pathadr_mut());
        readdress(model.skin_pathadr_mut());
        readdress(model.hfield_pathadr_mut());
        readdress(model.tex_pathadr_mut());
        readdress(model.tex_contenttypeadr_mut());
        model.ffi_mut().npaths = new_texts.len() as i64;
        model.ffi_mut().nbuffer -= freed as i64;
    }
}
