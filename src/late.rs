//! Shared libraries that are loaded when first needed, and not when the program starts.

use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use anyhow::{Result, ensure};

/// Defines the functions with this prefix, as stubs from `build.rs`, and `bind`, which points them at a library.
macro_rules! stubs {
    ($prefix:literal) => {
        const FUNCTIONS: &[&std::ffi::CStr] = &include!(concat!(env!("OUT_DIR"), "/", $prefix, ".rs"));
        static ADDRESSES: [std::sync::atomic::AtomicPtr<std::ffi::c_void>; FUNCTIONS.len()] =
            [const { std::sync::atomic::AtomicPtr::new(std::ptr::null_mut()) }; FUNCTIONS.len()];
        std::arch::global_asm!(include_str!(concat!(env!("OUT_DIR"), "/", $prefix, ".s")), addresses = sym ADDRESSES);

        fn bind(library: &std::ffi::CStr) -> anyhow::Result<()> {
            $crate::late::bind(library, FUNCTIONS, &ADDRESSES)
        }
    };
}
pub(crate) use stubs;

pub(crate) fn bind(
    library: &CStr,
    functions: &[&CStr],
    addresses: &[AtomicPtr<c_void>],
) -> Result<()> {
    // SAFETY: the path and the names end in NUL, and the library is never closed.
    unsafe {
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        ensure!(
            !library.is_null(),
            "{}",
            CStr::from_ptr(libc::dlerror()).to_string_lossy()
        );
        for (name, address) in functions.iter().zip(addresses) {
            address.store(libc::dlsym(library, name.as_ptr()), Relaxed);
        }
    }
    Ok(())
}
