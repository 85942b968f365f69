//! `mjModel`: what does not change in a simulation.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{NonNull, null};

use anyhow::{Context, Result};

use super::arrays;
use crate::sim::library;

const LONGEST_ERROR: usize = 1000;

unsafe extern "C" {
    fn mj_loadXML(
        path: *const c_char,
        files: *const c_void,
        error: *mut u8,
        size: c_int,
    ) -> *mut c_void;
    fn mj_loadModelBuffer(bytes: *const u8, size: i64) -> *mut c_void;
    fn mj_sizeModel(model: *const c_void) -> i64;
    fn mj_saveModel(model: *const c_void, path: *const c_char, bytes: *mut u8, size: i64);
    fn mj_deleteModel(model: *mut c_void);
    fn mj_name2id(model: *const c_void, object: Object, name: *const c_char) -> c_int;
    fn mj_id2name(model: *const c_void, object: Object, id: c_int) -> *const c_char;
    fn trustbell_load_text(
        xml: *const u8,
        length: c_int,
        error: *mut u8,
        size: c_int,
    ) -> *mut c_void;
    fn trustbell_timestep(model: *const c_void) -> f64;
    fn trustbell_size_npaths(model: *mut c_void) -> *mut i64;
    fn trustbell_size_nbuffer(model: *mut c_void) -> *mut i64;
}

/// A sort of thing that has names, as in `mjtObj`.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Object {
    Body = 1,
    Joint = 3,
    Site = 6,
    Sensor = 20,
}

pub struct MjModel(pub(super) NonNull<c_void>);

// SAFETY: a model belongs to no thread.
unsafe impl Send for MjModel {}
// SAFETY: MuJoCo only reads a model while it simulates.
unsafe impl Sync for MjModel {}

macro_rules! sizes {
    ($($name:ident),*) => {$(
        pub fn $name(&self) -> i64 {
            unsafe extern "C" {
                #[link_name = concat!("trustbell_size_", stringify!($name))]
                fn place(model: *mut c_void) -> *mut i64;
            }
            // SAFETY: it points into the model.
            unsafe { *place(self.0.as_ptr()) }
        }
    )*};
}

impl MjModel {
    pub fn from_xml(path: &Path) -> Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the path ends in NUL, and `error` has this size.
        let load = |error, size| unsafe { mj_loadXML(path.as_ptr(), null(), error, size) };
        Self::compile(load)
    }

    pub fn from_xml_string(xml: &str) -> Result<Self> {
        let length = xml.len().try_into()?;
        // SAFETY: the text and `error` have these sizes.
        let load = |error, size| unsafe { trustbell_load_text(xml.as_ptr(), length, error, size) };
        Self::compile(load)
    }

    fn compile(load: impl FnOnce(*mut u8, c_int) -> *mut c_void) -> Result<Self> {
        library::load()?;
        let mut error = [0; LONGEST_ERROR];
        let model = load(error.as_mut_ptr(), LONGEST_ERROR as c_int);
        NonNull::new(model).map(Self).with_context(|| {
            let message = CStr::from_bytes_until_nul(&error).unwrap_or_default();
            format!(
                "MuJoCo cannot load it: {}",
                message.to_string_lossy().trim()
            )
        })
    }

    /// Only for what `to_bytes` gave: MuJoCo trusts the binary form.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        library::load()?;
        // SAFETY: there are so many bytes.
        let model = unsafe { mj_loadModelBuffer(bytes.as_ptr(), bytes.len() as i64) };
        NonNull::new(model)
            .map(Self)
            .context("MuJoCo cannot load its compiled model")
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        // SAFETY: the buffer has the size that MuJoCo asks for.
        unsafe {
            let size = mj_sizeModel(self.0.as_ptr());
            let mut bytes = vec![0; size as usize];
            mj_saveModel(self.0.as_ptr(), null(), bytes.as_mut_ptr(), size);
            bytes
        }
    }

    pub fn name_to_id(&self, object: Object, name: &str) -> Option<usize> {
        let name = CString::new(name).ok()?;
        // SAFETY: the name ends in NUL.
        let id = unsafe { mj_name2id(self.0.as_ptr(), object, name.as_ptr()) };
        id.try_into().ok()
    }

    pub fn id_to_name(&self, object: Object, id: usize) -> Option<&str> {
        // SAFETY: MuJoCo checks the id. A name ends in NUL, and lies in the model.
        unsafe {
            let name = mj_id2name(self.0.as_ptr(), object, id.try_into().ok()?);
            CStr::from_ptr(NonNull::new(name.cast_mut())?.as_ptr())
                .to_str()
                .ok()
        }
    }

    pub fn timestep(&self) -> f64 {
        // SAFETY: the model is alive.
        unsafe { trustbell_timestep(self.0.as_ptr()) }
    }

    /// Says that `paths` now has this length, and that the model's buffer is `freed` bytes smaller for it.
    ///
    /// # Safety
    /// These must be the sizes that MuJoCo would have allocated, and no address may point past the length.
    pub(in crate::sim) unsafe fn shorten_paths(&mut self, length: usize, freed: usize) {
        // SAFETY: both point into the model, which is borrowed exclusively.
        unsafe {
            *trustbell_size_npaths(self.0.as_ptr()) = length as i64;
            *trustbell_size_nbuffer(self.0.as_ptr()) -= freed as i64;
        }
    }

    fn pointers(&self) -> (*const c_void, *const c_void) {
        (self.0.as_ptr(), self.0.as_ptr())
    }

    sizes!(nq, nv, nu, nplugin, nhistory);

    // Nothing that a simulation reads can be written.
    arrays! {
        "trustbell_model_",
        actuator_ctrlrange: [f64; 2];
        body_mass: f64;
        jnt_qposadr: i32;
        jnt_dofadr: i32;
        sensor_adr: i32;
        paths, paths_mut: u8;
        mesh_pathadr, mesh_pathadr_mut: i32;
        skin_pathadr, skin_pathadr_mut: i32;
        hfield_pathadr, hfield_pathadr_mut: i32;
        tex_pathadr, tex_pathadr_mut: i32;
        tex_contenttypeadr, tex_contenttypeadr_mut: i32;
    }
}

impl Drop for MjModel {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from the model any more.
        unsafe { mj_deleteModel(self.0.as_ptr()) }
    }
}
