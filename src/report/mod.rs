//! Figures and tables of gathered results, and the page that shows them.
//!
//! `frame` reads the rows, `cells` sorts them into panels and averages them, and the rest draws or writes those.

mod cells;
mod colors;
mod figure;
mod frame;
mod markup;
mod page;
mod panel;
mod scale;
pub mod spec;
mod table;

pub use figure::figure;
pub use frame::Member;
pub use page::{Section, page};
pub use table::table;

pub use colors::Palette;

/// Raise this when any byte of a report changes.
pub const VERSION: u32 = 1;
