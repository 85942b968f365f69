//! What the caller decides about a run.

use super::machine::Machine;
use super::slurm::Cluster;
use crate::store::StudyId;

pub struct Settings {
    pub study: StudyId,
    pub machine: Machine,
    /// Runs the stored targets again, and compares.
    pub force: bool,
    pub fail_fast: bool,
    /// Sends the jobs there, and not to this machine.
    pub cluster: Option<Cluster>,
}
