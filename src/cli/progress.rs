//! Progress: bars on a terminal, and plain lines anywhere else.

use std::collections::{HashMap, HashSet};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::terminal::{notes, on_one_line, say};
use super::text;
use crate::engine::background;
use crate::manifest::{InstanceId, Manifest};
use crate::study::{Activity, Finished, Observer, Outcome, Remark};

const LOG_INTERVAL: Duration = Duration::from_secs(30);
/// A remark waits this long for other jobs to make the same one.
const REMARK_DELAY: Duration = Duration::from_secs(4);
const MOST_LOGGED_JOBS: usize = 4;
const MOST_BARS: usize = 12;
const BAR_LENGTH: u64 = 1000;

pub struct Progress<'a> {
    manifest: &'a Manifest<'a>,
    /// The text of each notice that was printed before the run.
    notices: HashSet<&'a str>,
    /// The remarks of jobs that ended lately, and when the first of them did.
    waiting: Vec<(InstanceId, String)>,
    waiting_since: Option<Instant>,
    /// Each remark that has been printed, with the instances of which it was said.
    said: HashMap<String, HashSet<InstanceId>>,
    bars: Option<Bars>,
    last_logged: Option<Instant>,
}

impl<'a> Progress<'a> {
    pub fn new(manifest: &'a Manifest<'a>, notices: &'a [Remark]) -> Self {
        Self {
            manifest,
            notices: notices.iter().map(|it| it.text.as_str()).collect(),
            waiting: Vec::new(),
            waiting_since: None,
            said: HashMap::new(),
            bars: Bars::new(),
            last_logged: None,
        }
    }

    /// The remarks on a run's results that have not been printed.
    pub fn unsaid(&self, finished: &Finished) -> Vec<Remark> {
        finished.remarks_where(|id, text| {
            let was_said = self.said.get(text).is_some_and(|ids| ids.contains(&id));
            !was_said && !self.notices.contains(text)
        })
    }

    fn say(&self, line: &str) {
        match &self.bars {
            Some(bars) => bars.all.suspend(|| say(line)),
            None => say(line),
        }
    }

    fn ran(&mut self, id: InstanceId, seconds: f64, remarks: &[String]) {
        if self.bars.is_none() {
            let name = self.manifest.name_of(id);
            say(&format!("ran {name} in {}", text::duration(seconds)));
        }
        // Who else made a remark that has been printed is told once, at the end.
        for text in remarks {
            if !self.notices.contains(text.as_str()) && !self.said.contains_key(text) {
                self.waiting.push((id, text.clone()));
                self.waiting_since.get_or_insert_with(Instant::now);
            }
        }
    }

    fn say_waiting_remarks(&mut self) {
        let is_due = |since: &mut Instant| since.elapsed() >= REMARK_DELAY;
        if self.waiting_since.take_if(is_due).is_none() {
            return;
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_by_key(|(id, _)| *id);
        let texts = waiting.iter().map(|(id, text)| (*id, vec![text.clone()]));
        for line in notes(&background::merge(self.manifest, texts)) {
            self.say(&line);
        }
        for (id, text) in waiting {
            self.said.entry(text).or_default().insert(id);
        }
    }

    fn log(&mut self, activity: &Activity) {
        if self
            .last_logged
            .is_some_and(|last| last.elapsed() < LOG_INTERVAL)
        {
            return;
        }
        self.last_logged = Some(Instant::now());
        let mut line = summary(activity);
        for &(id, done) in activity.running.iter().take(MOST_LOGGED_JOBS) {
            line += &format!("; {} {:.0}%", self.manifest.name_of(id), done * 100.0);
        }
        say(&line);
    }
}

impl Observer for Progress<'_> {
    fn finished(&mut self, id: InstanceId, outcome: &Outcome) {
        match outcome {
            Outcome::Ran {
                seconds, remarks, ..
            } => self.ran(id, *seconds, remarks),
            Outcome::Failed(failure) => {
                let name = self.manifest.name_of(id);
                let mut message = format!("error: {name} failed: {}", failure.error);
                if let Some(log) = &failure.log {
                    message += &format!("\n  log: {}", text::path(log));
                }
                self.say(&message);
            }
            Outcome::Cached | Outcome::NotRun => {}
        }
    }

    fn input_lost(&mut self, id: InstanceId) {
        let name = self.manifest.name_of(id);
        self.say(&format!(
            "an input of {name} is damaged, and will be rebuilt"
        ));
    }

    fn news(&mut self, text: &str) {
        self.say(text);
    }

    fn tick(&mut self, activity: &Activity) {
        self.say_waiting_remarks();
        match &mut self.bars {
            Some(bars) => bars.update(activity, self.manifest),
            None => self.log(activity),
        }
    }
}

/// How a run stands, in one line.
pub fn summary(activity: &Activity) -> String {
    let left = text::duration(activity.seconds_left.max(1.0).round());
    let summary = format!(
        "{} of {} done, about {left} left",
        activity.finished, activity.total
    );
    match &activity.waiting {
        Some(waiting) => format!("{summary}, {waiting}"),
        None => summary,
    }
}

struct Bars {
    all: MultiProgress,
    total: ProgressBar,
    running: HashMap<InstanceId, ProgressBar>,
}

impl Bars {
    /// `None` where stderr cannot show them.
    fn new() -> Option<Self> {
        let all = MultiProgress::new();
        if !std::io::stderr().is_terminal() || all.is_hidden() {
            return None;
        }
        Some(Self {
            total: all.add(bar("{bar:24.green}      {wide_msg}")),
            all,
            running: HashMap::new(),
        })
    }

    fn update(&mut self, activity: &Activity, manifest: &Manifest) {
        let shown = &activity.running[..activity.running.len().min(MOST_BARS)];
        let is_shown = |id: InstanceId| shown.iter().any(|(shown, _)| *shown == id);
        for (_, ended) in self.running.extract_if(|id, _| !is_shown(*id)) {
            ended.finish_and_clear();
            self.all.remove(&ended);
        }
        for &(id, done) in shown {
            let own = self.running.entry(id).or_insert_with(|| {
                let name = on_one_line(&manifest.name_of(id));
                let new = bar("{bar:24.cyan} {percent:>3}% {wide_msg}").with_message(name);
                self.all.insert_before(&self.total, new)
            });
            own.set_position((done * BAR_LENGTH as f64) as u64);
        }
        self.total
            .set_position(activity.finished as u64 * BAR_LENGTH / activity.total as u64);
        self.total.set_message(on_one_line(&summary(activity)));
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        for bar in self.running.values().chain([&self.total]) {
            bar.finish_and_clear();
        }
    }
}

fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    ProgressBar::new(BAR_LENGTH).with_style(style.progress_chars("━╸ "))
}
