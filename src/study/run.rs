//! Running a study.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::finished::Finished;
use super::loaded::{Study, Targets};
use super::machine;
use crate::domain::Function;
use crate::engine::slurm::{self, Cluster};
use crate::engine::{self, Machine, Observer, Outcome, Selection, Settings};
use crate::kind::{Functions, Remark};
use crate::manifest::Error;
use crate::nn::Engine;

/// Of a table with more instances than this, the files are checked only when they are read.
const MOST_CONFIRMED_INSTANCES: usize = 100;

pub struct RunOptions {
    pub targets: Targets,
    /// How many instances run at once. By default, one for each core.
    pub jobs: Option<NonZeroUsize>,
    /// The bytes that they may take between them. By default, 80% of what is available.
    pub memory: Option<u64>,
    /// What trains the networks, as [`Engine::named`] takes it.
    pub engine: String,
    /// Runs the stored targets again, and compares.
    pub force: bool,
    pub fail_fast: bool,
    pub checkpoint_interval: Duration,
    /// Sends the jobs there, and not to this machine.
    pub cluster: Option<Cluster>,
    /// What `function` stages call, by name.
    pub functions: BTreeMap<String, Function>,
    /// Set this, from any thread, to stop the run. Jobs save their checkpoints first.
    pub interrupt: Arc<AtomicBool>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            targets: Targets::default(),
            jobs: None,
            memory: None,
            engine: "fused".into(),
            force: false,
            fail_fast: false,
            checkpoint_interval: Duration::from_secs(30),
            cluster: None,
            functions: BTreeMap::new(),
            interrupt: Arc::default(),
        }
    }
}

/// An observer that shows no progress.
pub struct Quiet;

impl Observer for Quiet {}

/// A run that nothing stands in the way of. It has written nothing yet.
pub struct PreparedRun<'a> {
    study: &'a Study<'a>,
    selection: Selection,
    settings: Settings,
}

impl Study<'_> {
    /// Runs what is missing. A stage that fails is no error here, but part of what [`Finished`] tells.
    pub fn run(
        &self,
        options: RunOptions,
        observer: &mut (dyn Observer + Send),
    ) -> Result<Finished<'_>> {
        self.prepare(options)?.run(observer)
    }

    /// Refuses targets that the manifest lacks, an engine that cannot work, and jobs that cannot fit.
    pub fn prepare(&self, options: RunOptions) -> Result<PreparedRun<'_>> {
        let selection = self.select(&options.targets)?;
        let is_local = options.cluster.is_none();
        let device_memory = device_memory(&options.engine, is_local)?;
        let mut jobs = 1;
        if is_local {
            self.ensure_it_fits(&selection)?;
            jobs = options.jobs.map_or_else(machine::cores, NonZeroUsize::get);
        }
        let mut functions = Functions::new();
        for (name, function) in options.functions {
            functions.insert(name, Arc::new(function));
        }
        let settings = Settings {
            study: self.id.clone(),
            machine: Machine {
                jobs,
                cores: jobs.min(machine::cores()),
                memory: options.memory.unwrap_or_else(machine::usable_memory),
                device_memory,
                engine: options.engine,
                host: machine::host_name(),
                environment: self.options.environment.clone(),
                functions,
                checkpoint_interval: options.checkpoint_interval,
                interrupt: options.interrupt,
            },
            force: options.force,
            fail_fast: options.fail_fast,
            cluster: options.cluster,
        };
        Ok(PreparedRun {
            study: self,
            selection,
            settings,
        })
    }
}

fn device_memory(engine: &str, is_local: bool) -> Result<u64, Error> {
    if engine != Engine::CUDA {
        Engine::named(engine).map_err(|message| Error::unplaced(message, ""))?;
    }
    match machine::device_memory(engine) {
        Ok(bytes) => Ok(bytes),
        // A login node has no GPU, but its program is the one that the nodes will run.
        Err(_) if !is_local && cfg!(feature = "cuda") => Ok(0),
        Err(error) => Err(Error::unplaced(
            format!("cannot use --device cuda: {error:#}"),
            "",
        )),
    }
}

impl<'a> PreparedRun<'a> {
    /// What the user should know of the instances that are asked for, be they cached or not.
    pub fn notices(&self) -> Vec<Remark> {
        self.study.notices(&self.selection)
    }

    /// The observer is called on one of the run's own threads.
    pub fn run(self, observer: &mut (dyn Observer + Send)) -> Result<Finished<'a>> {
        // Keying and the view are parallel too, and must not start the process's global pool.
        let cores = self.settings.machine.cores;
        let pool = rayon::ThreadPoolBuilder::new().num_threads(cores).build()?;
        pool.install(|| self.run_and_mend(observer))
    }

    /// No stage reads the last tables, so nothing has checked them yet. Any that is damaged is made again.
    fn run_and_mend(mut self, observer: &mut dyn Observer) -> Result<Finished<'a>> {
        let started = Instant::now();
        let Study { plan, store, .. } = self.study;
        let report = engine::run(plan, &self.selection, store, &self.settings, observer)?;
        let mut finished = Finished::new(self.study, self.selection, report);

        let mut is_intact = true;
        for sweep in finished.headlines() {
            if sweep.instances() <= MOST_CONFIRMED_INSTANCES {
                is_intact &= sweep.is_intact()?;
            }
        }
        if !is_intact {
            observer.news("a table is damaged, and will be rebuilt");
            self.settings.force = false;
            let mut report =
                engine::run(plan, &finished.selection, store, &self.settings, observer)?;
            for (outcome, first_outcome) in report.outcomes.iter_mut().zip(finished.outcomes) {
                if matches!(outcome, Outcome::Cached) {
                    *outcome = first_outcome;
                }
            }
            finished = Finished::new(self.study, finished.selection, report);
        }
        slurm::tidy(store, false)?;
        finished.seconds = started.elapsed().as_secs_f64();
        finished.was_interrupted = self.settings.machine.interrupt.load(Relaxed);
        Ok(finished)
    }
}
