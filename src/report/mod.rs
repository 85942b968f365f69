//! Figures and tables of gathered results, and the page that shows them.
//!
//! `frame` reads the rows, `grid` sorts them into cells and pools them, and the rest draws or writes those.

mod canvas;
mod cell;
mod colors;
mod crowd;
mod csv;
mod drawing;
mod figure;
mod frame;
mod grid;
mod guides;
mod levels;
mod marks;
mod markup;
mod page;
mod panel;
pub mod print;
mod scale;
pub mod spec;
mod table;
mod verdict;
mod words;

pub use colors::Palette;
pub use figure::figure;
pub use frame::{Member, Results};
pub use page::{Section, page};
pub use table::table;
pub use verdict::{VerdictFiles, verdict};

/// Raise this when any byte of a report changes.
pub const VERSION: u32 = 3;
