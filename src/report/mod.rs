//! Figures and tables of gathered results, and the page that shows them.
//!
//! `frame` reads the rows, `grid` sorts them into cells and pools them, and the rest draws or writes those.

mod cell;
mod colors;
mod csv;
mod drawing;
mod figure;
mod frame;
mod grid;
mod levels;
mod markup;
mod page;
mod panel;
mod scale;
pub mod spec;
mod table;

pub use colors::Palette;
pub use figure::figure;
pub use frame::{Member, Results};
pub use page::{Section, page};
pub use table::table;

/// Raise this when any byte of a report changes.
pub const VERSION: u32 = 2;
