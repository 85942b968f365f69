//! What a site needs and allows.

use std::ffi::OsString;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kind::Refusal;
use crate::manifest::resources::{Resources, Section, check_amounts, number_or_text};

pub struct Cluster {
    pub profile: Profile,
    /// This program, for the workers to run.
    pub program: PathBuf,
    /// The command that runs that file, if it cannot run by itself.
    pub loader: Vec<OsString>,
}

/// A site's settings for Slurm. A stage's own `resources` win over these.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Profile {
    #[serde(flatten)]
    pub resources: Resources,
    /// The most tasks in one array. By default, what Slurm's `MaxArraySize` and `max_array_tasks` allow.
    #[schemars(range(min = 1))]
    pub max_array_size: Option<usize>,
    /// The most tasks that are pending or running at once. It shrinks by itself if Slurm refuses more.
    #[schemars(range(min = 1))]
    pub max_queued: usize,
    /// The most memory to ask for. By default, that of the partition's largest node.
    #[schemars(schema_with = "number_or_text")]
    pub max_memory: Option<Value>,
    /// The most time to ask for. By default, the partition's limit.
    #[schemars(schema_with = "number_or_text")]
    pub max_time: Option<Value>,
    /// Cheap instances are packed into tasks of about this many seconds.
    #[schemars(range(min = 0))]
    pub batch_seconds: f64,
    /// Seconds between questions to Slurm. While nothing changes, the pause grows to twelve times this.
    #[schemars(range(min = 0.1, max = 3600))]
    pub poll_seconds: f64,
    /// Seconds for which a file that another node wrote may stay out of sight.
    #[schemars(range(min = 0, max = 3600))]
    pub file_system_lag: f64,
    /// How often an instance is sent again after its job ran out of memory or was lost.
    #[schemars(range(max = 100))]
    pub retries: usize,
    /// Shell lines that each task runs first, such as `module load python`.
    pub setup: Vec<String>,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            resources: Resources::default(),
            max_array_size: None,
            max_queued: 400,
            max_memory: None,
            max_time: None,
            batch_seconds: 120.0,
            poll_seconds: 5.0,
            file_system_lag: 60.0,
            retries: 3,
            setup: Vec::new(),
        }
    }
}

impl Section for Profile {
    fn settle(&self) -> Result<(), Refusal> {
        check_amounts(
            ("max_memory", &self.max_memory),
            ("max_time", &self.max_time),
        )?;
        self.resources.settle()
    }
}
