//! trustbell with one more kind of stage: `cargo run -p own-kind -- run examples/own-kind/study.yaml`.

use std::process::ExitCode;

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use trustbell::formats::table::{Rows, Table, table};
use trustbell::kind::{Facts, Inputs, Job, Kind, Output, Refusal, Registration, Role, Signature};

const FILE: &str = "rewards.parquet";

/// Says how often a dataset's rewards are low.
#[derive(Serialize, Deserialize, JsonSchema)]
struct LowRewards {
    /// A reward below this is low.
    below: f64,
}

table! {
    pub struct Summary {
        /// The dataset's transitions.
        rows: u64,
        /// The share of them with a low reward.
        low: f64,
    }
}

impl Kind for LowRewards {
    const SIGNATURE: Signature = Signature {
        name: "low_rewards",
        roles: &[Role::new("dataset", "dataset", "The data to look at.")],
        sources: &[],
        makes: "summary",
        outputs: &[Output {
            headline: &["rows", "low"],
            ..Output::table(FILE, Summary::COLUMNS)
        }],
    };

    fn describe(&self, _: &Inputs) -> Result<Facts, Refusal> {
        Ok(Facts::new())
    }

    /// Raise the version when the result changes, so that it runs again.
    fn code(&self, _: &Inputs) -> Vec<(&'static str, String)> {
        vec![("low_rewards", "1".into())]
    }

    fn run(&self, job: &Job) -> Result<()> {
        let rewards =
            Table::open(&job.input("dataset", "transitions.parquet")?)?.numbers("reward")?;
        let low = rewards
            .iter()
            .filter(|&&reward| reward < self.below)
            .count();
        let summary = Summary {
            rows: rewards.len() as u64,
            low: low as f64 / rewards.len() as f64,
        };
        Summary::write(&[summary], job.facts, job.host.create(FILE)?)
    }
}

fn main() -> ExitCode {
    let mut kinds = trustbell::stages::kinds();
    kinds.push(Registration::of::<LowRewards>());
    trustbell::cli::main(&kinds)
}
