//! MuJoCo's shared library, carried inside the program so that the program is one file.

use std::ffi::CString;
use std::io::Write;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use mujoco_rs::wrappers::mj_logging::{MjLogMessage, MjtLogLevel};
use rustix::fs::{MemfdFlags, memfd_create};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libmujoco.so.3.17.0"));

crate::late::stubs!("mj");

/// Must come before any other use of MuJoCo. Every use starts from a model, so the loaders of models call this.
pub(super) fn load() -> Result<()> {
    static LOADED: OnceLock<Result<(), String>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| link().map_err(|error| format!("{error:#}")));
    loaded
        .clone()
        .map_err(|error| anyhow!("cannot load MuJoCo: {error}"))
}

fn link() -> Result<()> {
    #[cfg(target_arch = "x86_64")]
    anyhow::ensure!(
        is_x86_feature_detected!("avx"),
        "it needs a processor with AVX"
    );
    let descriptor =
        memfd_create("libmujoco", MemfdFlags::CLOEXEC).context("cannot make a file in memory")?;
    let mut file = std::fs::File::from(descriptor);
    file.write_all(LIBRARY)?;
    let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    // The loader knows a library by its path, so that number must never name another file.
    let _ = file.into_raw_fd();
    bind(&path)?;
    // SAFETY: all other threads wait in `load` until the handler is set.
    unsafe { mujoco_rs::logging::set_log_handler(report_fatal_errors) };
    Ok(())
}

/// MuJoCo would print its warnings and write MUJOCO_LOG.TXT. The simulator reads the ones that matter from
/// their counters. After an error MuJoCo ends the process, so this is the only chance to say why.
fn report_fatal_errors(message: &MjLogMessage) {
    if message.level() == MjtLogLevel::mjLOG_ERROR {
        eprintln!("error: MuJoCo: {}", message.subject());
    }
}
