//! MuJoCo's shared library, carried inside the program so that the program is one file.
//!
//! `build.rs` writes a stub for each of the library's functions, which jumps through `ADDRESSES`.

use std::ffi::{CStr, CString, c_void};
use std::io::Write;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use anyhow::{Context, Result, anyhow, ensure};
use mujoco_rs::wrappers::mj_logging::{MjLogMessage, MjtLogLevel};
use rustix::fs::{MemfdFlags, memfd_create};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libmujoco.so.3.17.0"));
const FUNCTIONS: &[&CStr] = &include!(concat!(env!("OUT_DIR"), "/functions.rs"));

static ADDRESSES: [AtomicPtr<c_void>; FUNCTIONS.len()] =
    [const { AtomicPtr::new(std::ptr::null_mut()) }; FUNCTIONS.len()];

std::arch::global_asm!(include_str!(concat!(env!("OUT_DIR"), "/stubs.s")), addresses = sym ADDRESSES);

/// Must come before any other use of MuJoCo. Every use starts from a model, so the loaders of models call this.
pub(super) fn load() -> Result<()> {
    static LOADED: OnceLock<Result<(), String>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| link().map_err(|error| format!("{error:#}")));
    loaded.clone().map_err(|error| anyhow!("cannot load MuJoCo: {error}"))
}

fn link() -> Result<()> {
    #[cfg(target_arch = "x86_64")]
    ensure!(is_x86_feature_detected!("avx"), "it needs a processor with AVX");
    let mut file =
        std::fs::File::from(memfd_create("libmujoco", MemfdFlags::CLOEXEC).context("cannot make a file in memory")?);
    file.write_all(LIBRARY)?;
    let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    // The loader knows a library by its path, so that number must never name another file.
    let _ = file.into_raw_fd();
    // SAFETY: the path and the names end in NUL, and the library is the pinned one that the stubs were made from.
    // All other threads wait in `load` until the addresses and the handler are set.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        ensure!(!library.is_null(), "{}", CStr::from_ptr(libc::dlerror()).to_string_lossy());
        for (name, address) in FUNCTIONS.iter().zip(&ADDRESSES) {
            address.store(libc::dlsym(library, name.as_ptr()), Relaxed);
        }
        mujoco_rs::logging::set_log_handler(report_fatal_errors);
    }
    Ok(())
}

/// MuJoCo would print its warnings and write MUJOCO_LOG.TXT. The simulator reads the ones that matter from
/// their counters. After an error MuJoCo ends the process, so this is the only chance to say why.
fn report_fatal_errors(message: &MjLogMessage) {
    if message.level() == MjtLogLevel::mjLOG_ERROR {
        eprintln!("error: MuJoCo: {}", message.subject());
    }
}
