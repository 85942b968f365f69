//! The content-addressed store, and the only code that writes in it. `layout` says what lies where.
//!
//! There are no locks and no database. Every change is one `rename`, `link` or `symlink`, so a crash at any
//! point leaves a valid store.

mod checkpoints;
mod claims;
mod cluster;
mod disk;
mod gc;
mod heirs;
mod key;
mod layout;
mod owner;
mod publish;
mod records;
mod roots;
mod sources;
mod study;
mod transfer;
mod verify;
mod views;
mod writer;

pub use cluster::SubmissionFolder;
pub use disk::Interceptor;
pub use gc::{Collection, Drops};
pub use heirs::Inheritance;
pub use key::{Description, Key, Member, spell};
pub use layout::Store;
pub use publish::Staging;
pub use records::{Made, Record};
pub use roots::RootedKey;
pub use study::{StudyId, StudySummary};
pub use transfer::Transfer;
pub use verify::Verification;
pub use views::{ViewEntry, escape};
pub use writer::Writer;
