//! `mjData`: the state of one simulation.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;
use std::sync::Arc;

use super::arrays;
use super::model::MjModel;

type Computation = unsafe extern "C" fn(model: *const c_void, data: *mut c_void);

unsafe extern "C" {
    fn mj_makeData(model: *const c_void) -> *mut c_void;
    fn mj_deleteData(data: *mut c_void);
    fn mj_resetData(model: *const c_void, data: *mut c_void);
    fn mj_step(model: *const c_void, data: *mut c_void);
    fn mj_forward(model: *const c_void, data: *mut c_void);
    fn mj_rnePostConstraint(model: *const c_void, data: *mut c_void);
    fn trustbell_time(data: *mut c_void) -> *mut f64;
    fn trustbell_has_warnings(data: *const c_void) -> c_int;
}

pub struct MjData {
    model: Arc<MjModel>,
    data: NonNull<c_void>,
}

// SAFETY: the data belongs to no thread.
unsafe impl Send for MjData {}
// SAFETY: whatever writes it takes `&mut self`.
unsafe impl Sync for MjData {}

impl MjData {
    pub fn new(model: Arc<MjModel>) -> Self {
        // SAFETY: the model is alive, so the library is loaded.
        let data = unsafe { mj_makeData(model.0.as_ptr()) };
        let data = NonNull::new(data).expect("MuJoCo is out of memory");
        Self { model, data }
    }

    pub fn model(&self) -> &MjModel {
        &self.model
    }

    pub fn reset(&mut self) {
        self.compute(mj_resetData);
    }

    pub fn step(&mut self) {
        self.compute(mj_step);
    }

    pub fn forward(&mut self) {
        self.compute(mj_forward);
    }

    pub fn rne_post_constraint(&mut self) {
        self.compute(mj_rnePostConstraint);
    }

    fn compute(&mut self, computation: Computation) {
        // SAFETY: the data was made for this model, and is borrowed exclusively.
        unsafe { computation(self.model.0.as_ptr(), self.data.as_ptr()) }
    }

    pub fn time(&self) -> f64 {
        // SAFETY: it points into the data.
        unsafe { *trustbell_time(self.data.as_ptr()) }
    }

    pub fn set_time(&mut self, time: f64) {
        // SAFETY: it points into the data, which is borrowed exclusively.
        unsafe { *trustbell_time(self.data.as_ptr()) = time }
    }

    /// Since the last reset.
    pub fn has_warnings(&self) -> bool {
        // SAFETY: the data is alive.
        unsafe { trustbell_has_warnings(self.data.as_ptr()) != 0 }
    }

    fn pointers(&self) -> (*const c_void, *const c_void) {
        (self.model.0.as_ptr(), self.data.as_ptr())
    }

    arrays! {
        "trustbell_data_",
        qpos, qpos_mut: f64;
        qvel, qvel_mut: f64;
        act, act_mut: f64;
        ctrl, ctrl_mut: f64;
        qacc_warmstart, qacc_warmstart_mut: f64;
        qacc: f64;
        qfrc_actuator: f64;
        qfrc_constraint: f64;
        sensordata: f64;
        xpos: [f64; 3];
        xipos: [f64; 3];
        xquat: [f64; 4];
        site_xpos: [f64; 3];
        cinert: [f64; 10];
        cvel: [f64; 6];
        cfrc_ext: [f64; 6];
    }
}

impl Drop for MjData {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from the data any more.
        unsafe { mj_deleteData(self.data.as_ptr()) }
    }
}
