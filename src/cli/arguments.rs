//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use super::importer_flags::ImporterFlags;
use crate::nn::Engine;
use crate::study::{Query, Targets};

/// Off-policy evaluation: says from logs what policies are worth, and runs whole studies from YAML manifests.
#[derive(Parser)]
#[command(name = "trustbell", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// The store [default: $TRUSTBELL_CACHE, else the nearest cache/ at or above the manifest, else a new one beside it]
    #[arg(long, global = true, value_name = "DIR")]
    pub cache: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say from logs what each policy is worth, how sure that is, and which to deploy
    Evaluate(Evaluate),
    /// Write an example study, with the files that it needs
    Init {
        /// The manifest to write, or a folder for study.yaml
        #[arg(default_value = ".")]
        path: PathBuf,
        /// Which example
        #[arg(long, default_value = "deploy")]
        study: Starter,
    },
    /// Run what is missing, and print the results
    Run(Run),
    /// Validate a manifest without running it, and show each stage's instances and axes
    Check(Check),
    /// Say what is cached, what would run, why, and for about how long
    Status {
        #[command(flatten)]
        targets: TargetArguments,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print the graph of stages
    Graph {
        #[command(flatten)]
        study: StudyArguments,
        #[arg(long, default_value = "text")]
        format: GraphFormat,
    },
    /// Print a stage's whole sweep as one table
    Show(Show),
    /// Write a stage's whole sweep as Parquet or CSV, a figure as PDF or PNG, or a copy of another file
    Export(Export),
    /// Show what made an artifact: parameters, inputs, versions and time
    Trace {
        /// A file in a view, or a copy of one
        file: PathBuf,
        /// Print the records as JSON
        #[arg(long)]
        json: bool,
    },
    /// Stop a study's jobs on a cluster, and its driver
    Cancel {
        #[command(flatten)]
        study: StudyArguments,
    },
    /// Copy a manifest's results into another store, or from one
    Copy(Copying),
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of manifests, for an editor
    Schema,
    /// Print the licences of MuJoCo, Gymnasium and the DejaVu font, parts of which are inside this program
    Licenses,
    /// Carry out one task of a job array
    #[command(hide = true)]
    Work { submission: PathBuf, task: usize },
    /// Free what no run holds
    Gc(Gc),
    /// Re-hash the store, and remove what is damaged so that it gets rebuilt
    Verify {
        /// A manifest or folder by which to find the store [default: the working folder]
        near: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct Evaluate {
    /// The logged transitions: a table, or a dataset of Minari, D4RL or d3rlpy
    pub logs: PathBuf,
    /// The policies' files: models, or tables
    #[arg(value_name = "POLICY", required_unless_present_any = ["column", "probabilities"])]
    pub policies: Vec<PathBuf>,
    /// A policy whose action at each row is in this column of the logs, or in these (repeatable)
    #[arg(long, value_name = "NAME[,NAME]")]
    pub column: Vec<String>,
    /// A policy whose chance of each action is in these columns of the logs (repeatable)
    #[arg(long, value_name = "NAME,NAME")]
    pub probabilities: Vec<String>,
    /// The discount. 1 gives the plain return of an episode
    #[arg(long, default_value = "0.99")]
    pub gamma: f64,
    /// The steps that a value sums over [default: the logs' time limit, if they show one]
    #[arg(long, value_name = "N|infinite")]
    pub horizon: Option<String>,
    /// How much work goes into the answer
    #[arg(long, default_value = "standard", value_parser = ["quick", "standard", "thorough"])]
    pub effort: String,
    /// Where to write the manifest [default: evaluate-LOGS.yaml]
    #[arg(long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    /// How many instances run at once [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Print one JSON object instead of the table
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub importers: ImporterFlags,
}

#[derive(Args)]
pub struct StudyArguments {
    /// The manifest
    pub manifest: PathBuf,
    /// Override an axis or a var. The trial gets its own view
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    pub sets: Vec<(String, String)>,
}

#[derive(Args)]
pub struct TargetArguments {
    #[command(flatten)]
    pub study: StudyArguments,
    /// Only these stages, and what they need
    #[arg(value_name = "STAGE")]
    pub stages: Vec<String>,
    /// Only instances with this value (or one of a,b), and what they need
    #[arg(long = "where", value_name = "AXIS=VALUE", value_parser = assignment)]
    pub filters: Vec<(String, String)>,
    /// How many instances run at once [default: the number of cores]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
}

impl TargetArguments {
    pub fn targets(&self) -> Targets {
        Targets {
            stages: self.stages.clone(),
            filters: self.filters.clone(),
        }
    }
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub study: StudyArguments,
    /// Where the jobs will run. Only on this machine must they fit its memory [default: slurm if there is a site's profile]
    #[arg(long)]
    pub executor: Option<Executor>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub targets: TargetArguments,
    /// What trains the networks: fused, candle, or one kind of fused kernel, such as fused-avx2 [default: fused]
    #[arg(long, value_parser = engine)]
    pub engine: Option<String>,
    /// Where value networks and models train. cuda implies the candle engine
    #[arg(long, default_value = "cpu")]
    pub device: Device,
    /// Where the jobs run
    #[arg(long, default_value = "local")]
    pub executor: Executor,
    /// The site's settings for Slurm [default: $TRUSTBELL_PROFILE, else the nearest trustbell-slurm.yaml at or above the manifest, else ~/.config/trustbell/slurm.yaml]
    #[arg(long, value_name = "FILE")]
    pub profile: Option<PathBuf>,
    /// With Slurm, leave the driver running in the background
    #[arg(long, conflicts_with = "json")]
    pub detach: bool,
    /// Gigabytes for all running instances together [default: 80% of what is available]
    #[arg(long, value_name = "GB", value_parser = positive)]
    pub memory: Option<f64>,
    /// Run the selected instances again and compare. The stored results stay
    #[arg(long)]
    pub force: bool,
    /// Stop everything at the first failure
    #[arg(long)]
    pub fail_fast: bool,
    /// Seconds between the checkpoints of a training
    #[arg(long, default_value = "30", value_name = "SECONDS", value_parser = positive)]
    pub checkpoint_every: f64,
    /// Print one JSON object instead of the tables
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Device {
    Cpu,
    Cuda,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Executor {
    Local,
    Slurm,
}

#[derive(Args)]
pub struct Copying {
    #[command(flatten)]
    pub study: StudyArguments,
    /// Only these stages, and what they need
    #[arg(value_name = "STAGE")]
    pub stages: Vec<String>,
    /// Only instances with this value (or one of a,b), and what they need
    #[arg(long = "where", value_name = "AXIS=VALUE", value_parser = assignment)]
    pub filters: Vec<(String, String)>,
    /// The store to copy into. It is made if need be [default: the manifest's own]
    #[arg(long, value_name = "DIR", required_unless_present = "from")]
    pub to: Option<PathBuf>,
    /// The store to copy from [default: the manifest's own]
    #[arg(long, value_name = "DIR")]
    pub from: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Starter {
    /// Which policy should I deploy? Logs of a robot arm, and three policies
    Deploy,
    /// The finding of "Why Should I Trust You, Bellman?" on Hopper
    Paper,
}

#[derive(Args)]
pub struct Show {
    #[command(flatten)]
    pub table: TableArguments,
    /// Only the rows and columns that `run` prints
    #[arg(long)]
    pub brief: bool,
    /// The most rows to print [default: 1000, or all with --json]
    #[arg(long, value_name = "ROWS")]
    pub limit: Option<usize>,
    /// Print one JSON object, with the numbers unrounded
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    pub table: TableArguments,
    /// The file to write, or - for stdout. A table ends in .parquet or .csv, and a figure in .svg, .pdf or .png
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// With `-o -`, the ending that the file would have [default: csv for a table]
    #[arg(long, value_name = "ENDING")]
    pub format: Option<String>,
}

#[derive(Args)]
pub struct TableArguments {
    #[command(flatten)]
    pub study: StudyArguments,
    /// The stage
    pub stage: String,
    /// Which of the stage's files [default: its first table]
    #[arg(long)]
    pub file: Option<String>,
    /// Only instances with this value (or one of a,b)
    #[arg(long = "where", value_name = "AXIS=VALUE", value_parser = assignment)]
    pub filters: Vec<(String, String)>,
}

impl TableArguments {
    pub fn query(&self) -> Query {
        Query {
            file: self.file.clone(),
            filters: self.filters.clone(),
        }
    }
}

#[derive(Args)]
pub struct Gc {
    /// A manifest or folder by which to find the store [default: the working folder]
    pub near: Option<PathBuf>,
    /// Only say what would be freed
    #[arg(long)]
    pub dry_run: bool,
    /// Also let go of a study, by the name that gc lists
    #[arg(long, value_name = "STUDY")]
    pub drop: Vec<String>,
    /// Also let go of all runs with --set
    #[arg(long)]
    pub drop_trials: bool,
    /// Also free the checkpoints of unfinished trainings
    #[arg(long)]
    pub drop_checkpoints: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum GraphFormat {
    Text,
    Dot,
    Mermaid,
}

fn assignment(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("write it as NAME=VALUE".into())
}

fn engine(name: &str) -> Result<String, String> {
    Engine::named(name).map(|_| name.to_owned())
}

fn positive(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|&number| number > 0.0 && number < 1e9)
        .ok_or("it must be a number above 0".into())
}
