//! What a run tells its caller while it goes on.

use std::path::PathBuf;
use std::sync::Arc;

use crate::manifest::InstanceId;

#[derive(Clone, Debug)]
pub enum Outcome {
    /// It was not asked for, an input failed, or the run stopped first.
    NotRun,
    /// It was stored, or an instance with the same key ran.
    Cached,
    /// `differing` names the files that came out differently from a stored result, which was kept.
    Ran {
        seconds: f64,
        differing: Vec<String>,
        remarks: Vec<String>,
    },
    Failed(Arc<Failure>),
}

#[derive(Debug)]
pub struct Failure {
    pub error: String,
    pub log: Option<PathBuf>,
}

/// How a run stands.
pub struct Activity {
    /// Each running instance, and how much of it is done.
    pub running: Vec<(InstanceId, f64)>,
    /// What the others are waiting for, if that is worth saying.
    pub waiting: Option<String>,
    pub finished: usize,
    pub total: usize,
    pub seconds_left: f64,
}

pub trait Observer {
    fn finished(&mut self, _id: InstanceId, _outcome: &Outcome) {}
    /// An input of this instance was damaged, and will be rebuilt.
    fn input_lost(&mut self, _id: InstanceId) {}
    /// Called about ten times a second while anything is running.
    fn tick(&mut self, _activity: &Activity) {}
    /// Something that concerns no single instance, such as a submission to a cluster.
    fn news(&mut self, _text: &str) {}
}
