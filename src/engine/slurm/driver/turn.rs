//! The driver as an executor.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::state::{Driver, Task};
use crate::engine::executor::{Executor, News, Workload};
use crate::engine::order::{Assignment, Ending};
use crate::engine::slurm::batches::Open;
use crate::engine::slurm::commands;
use crate::engine::slurm::queued::queued;
use crate::store::Key;

const BETWEEN_TURNS: Duration = Duration::from_millis(500);

impl Driver<'_, '_> {
    fn turn(&mut self, news: News) -> Result<()> {
        self.next_turn = Instant::now() + BETWEEN_TURNS;
        if self.is_cancelled()? {
            news("this study has been cancelled");
            self.runner.stop.request();
            return Ok(());
        }
        self.inherit()?;
        if self.queries.is_due() {
            self.query(news)?;
        }
        self.settle_what_ended(news)?;
        if !self.is_cancelled()? {
            self.send_what_is_ready(news)?;
        }
        Ok(())
    }

    /// A run that stops by itself takes its jobs along. After Ctrl-C they go on.
    pub fn finish(&self) -> Result<()> {
        let stop = &self.runner.stop;
        if stop.is_due() && !stop.is_interrupted() {
            let queued = queued(self.store(), self.runner.writer.study())?;
            commands::scancel(&queued.arrays)?;
        }
        Ok(())
    }
}

impl Executor for Driver<'_, '_> {
    fn submit(&mut self, assignment: Assignment) {
        if assignment.must_run_here {
            return self.local.submit(assignment);
        }
        self.open
            .insert(assignment.order.key, Open::new(assignment));
        self.next_turn = Instant::now();
    }

    fn wait(&mut self, news: News) -> Result<Vec<(Key, Ending)>> {
        if Instant::now() >= self.next_turn && !self.runner.stop.is_due() {
            self.turn(news)?;
        }
        if self.ended.is_empty() {
            self.local.wait(news)
        } else {
            Ok(std::mem::take(&mut self.ended))
        }
    }

    fn is_done(&self) -> bool {
        self.local.is_done() && (self.open.is_empty() || self.runner.stop.is_due())
    }

    fn workload(&self) -> Workload {
        let mut running = 0;
        let mut pending = 0;
        let mut reason = String::new();
        for (task, _) in self.unsettled() {
            if task.is_running() {
                running += 1;
            } else if let Task::Live(state) = task {
                pending += 1;
                let explained = state.as_ref().filter(|state| state.reason != "None");
                if let Some(state) = explained.filter(|_| reason.is_empty()) {
                    reason = format!(" ({})", state.reason);
                }
            }
        }
        Workload {
            running: self.progress.clone(),
            slots: running,
            waiting: Some(format!(
                "{running} tasks running and {pending} pending{reason}"
            )),
        }
    }
}
