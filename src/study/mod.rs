//! trustbell as a library: load a manifest, run it, and read its results.
//!
//! ```ignore
//! let kinds = trustbell::stages::kinds();
//! let study = Study::open("study.yaml".as_ref(), &Options::default(), &kinds)?;
//! study.run(RunOptions::default(), &mut Quiet)?.ensure_complete()?;
//! let scores = study.table("scores")?;
//! ```
//!
//! Nothing here prints, exits, reads an environment variable or sets anything for the whole process, so any number
//! of studies can be open and running at once. An error that is the caller's mistake is a `manifest::Error`.

mod callable;
mod check;
mod evaluation;
mod evaluation_file;
mod export;
mod finished;
mod json;
mod loaded;
pub mod machine;
mod run;
mod status;
mod sweep;

pub use callable::Described;
pub use check::Venue;
pub use evaluation::{Answer, Estimate, MOST_POLICIES, Parameters, PolicyAnswer, Question};
pub use evaluation_file::{EvaluationFile, LONGEST_NAME, check_policy_count, policy_names};
pub use export::Exported;
pub use finished::{Finished, Tally};
pub use loaded::{Options, Study, Targets, find_store, open_store};
pub use run::{PreparedRun, Quiet, RunOptions};
pub use status::{Outlook, StageStatus, Status};
pub use sweep::{Query, Sweep};

pub use crate::engine::{Activity, Observer, Outcome};
pub use crate::kind::Remark;
