//! Finds the order of rows that say which row comes next, by `next_obs` or by `step`.

use super::arrangement::{Arrangement, Keys, misfit, possible_strides, strided_steps, turns};
use super::relink::relink;
use super::spare::Spare;
use crate::formats::import::dataset::field::Field;
use crate::formats::import::dataset::log::Log;
use crate::formats::import::dataset::measures::share;

pub struct Found {
    pub arrangement: Arrangement,
    /// What was done, if the rows were not in order.
    pub remark: Option<String>,
}

impl Found {
    fn as_logged(arrangement: Arrangement) -> Self {
        Self {
            arrangement,
            remark: None,
        }
    }

    fn new(arrangement: Arrangement, remark: String) -> Self {
        Self {
            arrangement,
            remark: Some(remark),
        }
    }
}

/// `None` if most rows do not follow each other in any order that was tried.
pub fn find(log: &Log, spare: &mut Spare) -> Option<Found> {
    let steps = log.column(Field::Step).map(|steps| &steps.values[..]);
    if let Some(steps) = steps.filter(|_| log.has(Field::Episode)) {
        let sorted = Arrangement::by(
            log,
            Keys {
                time: Some(steps),
                ..Keys::default()
            },
        );
        if !sorted.has_ties(steps) {
            return Some(Found::as_logged(sorted));
        }
    }
    let logged = Arrangement::by(log, Keys::default());
    let logged_misfit = logged.misfit(log);
    let counts_up =
        steps.is_some_and(|steps| share(logged.advances(steps).map(|advance| advance > 0.0)) > 0.9);
    if logged_misfit <= 0.1 || counts_up && !log.has(Field::NextObs) {
        return Some(Found::as_logged(logged));
    }
    let mut search = Search {
        log,
        best: None,
        misfit_to_beat: logged_misfit / 2.0,
    };
    search.try_all(steps, spare);
    if search.best.is_some() {
        return search.best;
    }
    if logged_misfit <= 0.5 || counts_up {
        return Some(Found::as_logged(logged));
    }
    let relinked = log.has(Field::NextObs).then(|| relink(log))??;
    let remark = format!(
        "the rows were in no order, and were joined by `{}`",
        log.name(Field::NextObs)
    );
    Some(Found::new(relinked, remark))
}

struct Search<'a> {
    log: &'a Log,
    best: Option<Found>,
    misfit_to_beat: f64,
}

impl Search<'_> {
    /// Keeps this order if it fits far better than any before.
    fn try_keys(&mut self, keys: Keys, remark: String) {
        if self.misfit_to_beat == 0.0 {
            return;
        }
        let arrangement = Arrangement::by(self.log, keys);
        let steps = arrangement.steps(self.log);
        let misfit = misfit(self.log, &steps);
        // Groups of single rows would fit anything.
        if misfit < self.misfit_to_beat && 3 * steps.len() >= self.log.rows() {
            self.best = Some(Found::new(arrangement, remark));
            self.misfit_to_beat = misfit / 2.0;
        }
    }

    fn try_all(&mut self, steps: Option<&[f64]>, spare: &mut Spare) {
        let logged = Keys::default();
        let reversed = Keys {
            is_reversed: true,
            ..logged
        };
        self.try_keys(reversed, "the rows were in reverse order".into());
        if steps.is_some() {
            let remark = format!(
                "the rows were put in order by `{}`",
                self.log.name(Field::Step)
            );
            self.try_keys(
                Keys {
                    time: steps,
                    ..logged
                },
                remark,
            );
        }
        for witness in spare.witnesses(self.log, |_| true) {
            let values = Some(&witness.values[..]);
            let grouped = format!("the rows were grouped by {}", witness.title());
            let sorted = format!("the rows were put in order by {}", witness.title());
            self.try_keys(
                Keys {
                    stream: values,
                    ..logged
                },
                grouped.clone(),
            );
            if steps.is_some() {
                self.try_keys(
                    Keys {
                        stream: values,
                        time: steps,
                        ..logged
                    },
                    grouped,
                );
            }
            self.try_keys(
                Keys {
                    time: values,
                    ..logged
                },
                sorted,
            );
        }
        let misfit_at = |stride| (misfit(self.log, &strided_steps(self.log, stride)), stride);
        let strides = possible_strides(self.log).map(misfit_at);
        if let Some((_, stride)) = strides.min_by(|a, b| a.0.total_cmp(&b.0)) {
            let remark = format!(
                "the rows are of {stride} environments that take turns, and were grouped so"
            );
            let turns = turns(self.log, stride);
            self.try_keys(
                Keys {
                    stream: Some(&turns),
                    ..logged
                },
                remark,
            );
        }
    }
}
