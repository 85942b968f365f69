//! Progress: bars on a terminal, and plain lines anywhere else.

use std::collections::HashMap;
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::text;
use crate::engine::{Activity, Observer, Outcome};
use crate::manifest::{InstanceId, Manifest};

const LOG_INTERVAL: Duration = Duration::from_secs(30);
const MOST_BARS: usize = 12;
const BAR_LENGTH: u64 = 1000;

/// Prints a line on stderr. A closed stderr is no reason to stop a run.
pub fn say(line: &str) {
    writeln!(std::io::stderr(), "{line}").ok();
}

pub struct Progress<'a> {
    manifest: &'a Manifest<'a>,
    bars: Option<Bars>,
    last_summary: Option<Instant>,
}

struct Bars {
    all: MultiProgress,
    total: ProgressBar,
    running: HashMap<InstanceId, ProgressBar>,
}

fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template)
        .expect("the templates are valid")
        .progress_chars("━╸ ");
    ProgressBar::new(BAR_LENGTH).with_style(style)
}

impl<'a> Progress<'a> {
    pub fn new(manifest: &'a Manifest<'a>) -> Self {
        let all = MultiProgress::new();
        let bars = (std::io::stderr().is_terminal() && !all.is_hidden()).then(|| Bars {
            total: all.add(bar("{bar:24.green}      {wide_msg}")),
            all,
            running: HashMap::new(),
        });
        Self {
            manifest,
            bars,
            last_summary: None,
        }
    }

    fn say(&self, line: &str) {
        match &self.bars {
            Some(bars) => bars.all.suspend(|| say(line)),
            None => say(line),
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        for bars in self.bars.iter() {
            bars.running
                .values()
                .chain([&bars.total])
                .for_each(ProgressBar::finish_and_clear);
        }
    }
}

impl Observer for Progress<'_> {
    fn finished(&mut self, id: InstanceId, outcome: &Outcome) {
        let name = self.manifest.name_of(id);
        match outcome {
            Outcome::Ran {
                seconds, remarks, ..
            } if self.bars.is_none() || !remarks.is_empty() => {
                let remark = if remarks.is_empty() {
                    String::new()
                } else {
                    format!(": {}", remarks.join("; "))
                };
                self.say(&format!(
                    "ran {name} in {}{remark}",
                    text::duration(*seconds)
                ))
            }
            Outcome::Failed(failure) => {
                let log = failure
                    .log
                    .as_ref()
                    .map(|log| format!("\n  log: {}", text::path(log)))
                    .unwrap_or_default();
                self.say(&format!("error: {name} failed: {:#}{log}", failure.error));
            }
            _ => {}
        }
    }

    fn input_lost(&mut self, id: InstanceId) {
        self.say(&format!(
            "an input of {} is damaged, and will be rebuilt",
            self.manifest.name_of(id)
        ));
    }

    fn news(&mut self, text: &str) {
        self.say(text);
    }

    fn tick(&mut self, activity: &Activity) {
        let Activity {
            running,
            waiting,
            finished,
            total,
            seconds_left,
        } = activity;
        let waiting = waiting
            .as_ref()
            .map(|waiting| format!(", {waiting}"))
            .unwrap_or_default();
        let summary = format!(
            "{finished} of {total} done, about {} left{waiting}",
            text::duration(seconds_left.max(1.0).round())
        );
        let Some(bars) = &mut self.bars else {
            if self
                .last_summary
                .is_none_or(|last| last.elapsed() >= LOG_INTERVAL)
            {
                self.last_summary = Some(Instant::now());
                let shown = running.iter().take(4).map(|(id, done)| {
                    format!("; {} {:.0}%", self.manifest.name_of(*id), done * 100.0)
                });
                say(&(summary + &shown.collect::<String>()));
            }
            return;
        };
        let shown = &running[..running.len().min(MOST_BARS)];
        for (_, ended) in bars
            .running
            .extract_if(|id, _| shown.iter().all(|(shown, _)| shown != id))
        {
            ended.finish_and_clear();
            bars.all.remove(&ended);
        }
        for &(id, done) in shown {
            let new = || {
                bars.all.insert_before(
                    &bars.total,
                    bar("{bar:24.cyan} {percent:>3}% {wide_msg}")
                        .with_message(self.manifest.name_of(id)),
                )
            };
            bars.running
                .entry(id)
                .or_insert_with(new)
                .set_position((done * BAR_LENGTH as f64) as u64);
        }
        bars.total
            .set_position(*finished as u64 * BAR_LENGTH / *total as u64);
        bars.total.set_message(summary);
    }
}
