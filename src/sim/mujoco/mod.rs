//! The little of MuJoCo's C interface that the tasks use, behind safe functions with MuJoCo's own names.
//!
//! The published bindings look for a library to link when they are built, and stop unless a variable names one. Ours
//! lies inside the program. `layout.c` is compiled against its headers, so no struct is described twice.

mod data;
mod model;

use std::ffi::c_void;

pub use data::MjData;
pub use model::{MjModel, Object};

/// One array of a model or of its data.
#[repr(C)]
struct Span {
    start: *mut c_void,
    bytes: usize,
}

impl Span {
    /// An empty array may have no address, which a slice must have.
    fn items<T: bytemuck::Pod>(self) -> *mut [T] {
        let start = match self.bytes {
            0 => std::ptr::dangling_mut(),
            _ => self.start.cast::<T>(),
        };
        assert!(start.is_aligned() && self.bytes.is_multiple_of(size_of::<T>()));
        std::ptr::slice_from_raw_parts_mut(start, self.bytes / size_of::<T>())
    }
}

/// Declares methods that lend arrays, from the functions in `layout.c` whose names have this prefix. A second name
/// lends the array for writing. `pointers` gives the model and the struct that has the array.
macro_rules! arrays {
    ($prefix:literal, $($name:ident $(, $writable:ident)?: $item:ty;)*) => {$(
        pub fn $name(&self) -> &[$item] {
            // SAFETY: MuJoCo gives the place and the size, and the array lives as long as `self`.
            unsafe { &*$crate::sim::mujoco::arrays!(@span $prefix, $name, self).items() }
        }

        $(pub fn $writable(&mut self) -> &mut [$item] {
            // SAFETY: as above, and `self` is borrowed exclusively.
            unsafe { &mut *$crate::sim::mujoco::arrays!(@span $prefix, $name, self).items() }
        })?
    )*};
    (@span $prefix:literal, $name:ident, $owner:ident) => {{
        unsafe extern "C" {
            #[link_name = concat!($prefix, stringify!($name))]
            fn span(model: *const c_void, owner: *const c_void) -> $crate::sim::mujoco::Span;
        }
        let (model, owner) = $owner.pointers();
        span(model, owner)
    }};
}
use arrays;
