//! A run has threads of its own. They send their progress, and their calls of users' functions, to the thread that
//! started it. So a function need not be thread-safe, sees that thread's settings, and can be interrupted.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyByteArray, PyDict};
use serde_json::json;
use trustbell::cli::progress_summary;
use trustbell::domain::{Function, Reply};
use trustbell::kind::Interrupted;
use trustbell::study::{Activity, Observer, RunOptions, Targets};

use crate::errors::raise;
use crate::study::{Loaded, Pairs};
use crate::worker::Worker;

/// How long jobs get to save their checkpoints, before the caller goes on without them.
const GRACE: Duration = Duration::from_millis(1500);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    stages: Vec<String>,
    filters: Pairs,
    jobs: Option<NonZeroUsize>,
    engine: Option<String>,
    force: bool,
    fail_fast: bool,
}

enum Event {
    /// The share that is done, a line about it, and each running job with its own share.
    Progress(f64, String, Vec<(String, f64)>),
    Call(Call),
    /// With `run --json`'s object.
    End(Result<String>),
}

struct Call {
    name: String,
    obs: Vec<f32>,
    width: usize,
    /// As JSON.
    columns: String,
    reply: Sender<Reply>,
}

/// A [`Reply`], whose values are the bytes of float64.
#[derive(FromPyObject)]
enum Returned {
    #[pyo3(from_item_all)]
    Numbers {
        shape: Vec<usize>,
        values: PyBackedBytes,
    },
    #[pyo3(from_item_all)]
    Chances {
        labels: Vec<String>,
        values: PyBackedBytes,
    },
    #[pyo3(from_item_all)]
    Labels { labels: Vec<String> },
}

impl Call {
    fn answer(self, functions: &Bound<PyDict>) -> PyResult<()> {
        let obs = PyByteArray::new(functions.py(), bytemuck::cast_slice(&self.obs));
        let function = functions.as_any().get_item(self.name)?;
        let reply = match function.call1((obs, self.width, self.columns))?.extract()? {
            Returned::Numbers { shape, values } => Reply::Numbers {
                shape,
                values: bytemuck::pod_collect_to_vec(&values),
            },
            Returned::Chances { labels, values } => Reply::Chances {
                labels,
                values: bytemuck::pod_collect_to_vec(&values),
            },
            Returned::Labels { labels } => Reply::Labels(labels),
        };
        self.reply.send(reply).ok();
        Ok(())
    }
}

/// A call that gets no reply ends its job, as an interrupt does.
fn relay(name: String, events: Sender<Event>) -> Function {
    Arc::new(move |obs, columns| {
        let (reply, replies) = channel();
        let call = Call {
            name: name.clone(),
            obs: obs.values(),
            width: obs.cols(),
            columns: columns.to_string(),
            reply,
        };
        events.send(Event::Call(call)).map_err(|_| Interrupted)?;
        Ok(replies.recv().map_err(|_| Interrupted)?)
    })
}

struct Reporter<'a> {
    study: &'a Loaded,
    events: &'a Sender<Event>,
}

impl Observer for Reporter<'_> {
    fn tick(&mut self, activity: &Activity) {
        let mut done = activity.finished as f64;
        let mut running = Vec::new();
        for &(id, share) in &activity.running {
            done += share;
            running.push((self.study.manifest().name_of(id), share));
        }
        let share = done / activity.total.max(1) as f64;
        self.events
            .send(Event::Progress(share, progress_summary(activity), running))
            .ok();
    }
}

fn run_to_end(study: &Loaded, options: RunOptions, events: &Sender<Event>) -> Result<String> {
    let prepared = study.prepare(options)?;
    let notices = prepared.notices();
    let finished = prepared.run(&mut Reporter { study, events })?;
    let mut summary = finished.to_json(&notices);
    summary["error"] = json!(finished.ensure_complete().err().map(|it| format!("{it:#}")));
    summary["has_failed_import"] = finished.has_failed_import().into();
    summary["pages"] = finished
        .pages()
        .iter()
        .map(|(stage, page)| (*stage, page.to_string_lossy()))
        .collect();
    Ok(summary.to_string())
}

pub fn run(
    study: Arc<Loaded>,
    settings: Settings,
    functions: &Bound<PyDict>,
    progress: &Bound<PyAny>,
) -> PyResult<String> {
    let interrupt = Arc::new(AtomicBool::new(false));
    let defaults = RunOptions::default();
    let mut options = RunOptions {
        targets: Targets {
            stages: settings.stages,
            filters: settings.filters,
        },
        jobs: settings.jobs,
        engine: settings.engine.unwrap_or(defaults.engine),
        force: settings.force,
        fail_fast: settings.fail_fast,
        interrupt: interrupt.clone(),
        ..RunOptions::default()
    };
    let names: Vec<String> = functions.keys().extract()?;
    let worker = Worker::start(move |events| {
        for name in names {
            options
                .functions
                .insert(name.clone(), relay(name, events.clone()));
        }
        events
            .send(Event::End(run_to_end(&study, options, &events)))
            .ok();
    })?;

    let outcome = serve(&worker, functions, progress);
    if outcome.is_err() {
        interrupt.store(true, Relaxed);
        let deadline = Instant::now() + GRACE;
        let left = || deadline.saturating_duration_since(Instant::now());
        while !left().is_zero()
            && matches!(
                worker.next_within(functions.py(), left()),
                Ok(Event::Progress(..) | Event::Call(_))
            )
        {}
    }
    outcome?.map_err(raise)
}

/// The outer error is Python's own: an interrupt, or what a function raised.
fn serve(
    worker: &Worker<Event>,
    functions: &Bound<PyDict>,
    progress: &Bound<PyAny>,
) -> PyResult<Result<String>> {
    loop {
        match worker.next(functions.py())? {
            Event::Progress(share, line, running) => drop(progress.call1((share, line, running))?),
            Event::Call(call) => call.answer(functions)?,
            Event::End(summary) => return Ok(summary),
        }
    }
}
