//! Takes runs from their checkpoints to their last step.

use anyhow::Result;
use rayon::prelude::*;

use super::history::History;
use super::objective::Loss;
use super::update::{Learner, Updater};
use crate::algorithms::trainer::{Checkpoints, Training, train};
use crate::formats::tensors::TensorFile;
use crate::nn::{Architecture, Engine, NetworkState, Precision};

/// Between two looks at checkpoints and at Ctrl-C, a network makes at most this many updates,
/// and fewer if their rows times its weights would pass `STRETCH_WORK`.
const LONGEST_STRETCH: usize = 50;
const STRETCH_WORK: usize = 1 << 29;

/// Turns a run's members into what is kept of them at a snapshot.
type Snapshot<'a> = Box<dyn Fn(&[NetworkState]) -> TensorFile + 'a>;

/// The training of one network, or of the members of one ensemble.
pub struct Run<'a> {
    pub members: Vec<Learner<'a>>,
    pub architecture: Architecture,
    /// Those that the members have already made are among them.
    pub steps: usize,
    pub batch_size: usize,
    /// How far the target networks move after each update, if there are any.
    pub tau: f64,
    pub precision: Precision,
    /// In order, and all before the last step.
    pub snapshot_steps: Vec<usize>,
    pub snapshot: Snapshot<'a>,
    pub checkpoints: &'a dyn Checkpoints,
    /// Its name among the parts of the checkpoint.
    pub part: &'static str,
    /// Whether more work follows in the same job, which must not lose this run's result.
    pub saves_its_end: bool,
}

pub struct Fitted {
    pub members: Vec<NetworkState>,
    pub history: History,
}

/// The runs must agree in their networks' shape, `batch_size`, `tau` and `precision`.
pub fn fit(mut runs: Vec<Run>, engine: Engine) -> Result<Vec<Fitted>> {
    let mut histories = runs.iter_mut().map(resume).collect::<Result<Vec<_>>>()?;
    // Runs may resume at different steps, so the stack is built again whenever one has finished.
    loop {
        let mut unfinished: Vec<_> = runs.iter_mut().zip(&mut histories).collect();
        unfinished.retain(|(run, history)| history.steps < run.steps);
        if unfinished.is_empty() {
            break;
        }
        let checkpoints: Vec<_> = unfinished.iter().map(|(run, _)| run.checkpoints).collect();
        let mut lockstep = Lockstep::new(unfinished, engine)?;
        train(&mut lockstep, &checkpoints)?;
        lockstep.hand_back()?;
    }

    let mut fitted = Vec::new();
    for (run, mut history) in runs.into_iter().zip(histories) {
        let members: Vec<_> = run.members.into_iter().map(|it| it.state).collect();
        if run.saves_its_end {
            history.save(run.checkpoints, run.part, &members)?;
        }
        fitted.push(Fitted { members, history });
    }
    Ok(fitted)
}

fn resume(run: &mut Run) -> Result<History> {
    let saved = History::load(
        run.checkpoints,
        run.part,
        run.members.len(),
        &run.snapshot_steps,
    )?;
    let Some((history, states)) = saved else {
        return Ok(History::from_step(run.members[0].state.adam_steps as usize));
    };
    for (member, state) in run.members.iter_mut().zip(states) {
        member.state = state;
    }
    run.checkpoints.resumed_at(history.steps);
    Ok(history)
}

/// A run whose members are on the engine.
struct Active<'r, 'a> {
    run: &'r mut Run<'a>,
    history: &'r mut History,
    /// Among the members of all runs.
    members: std::ops::Range<usize>,
}

impl Active<'_, '_> {
    /// The updates until its next snapshot or its end.
    fn updates_to_next_stop(&self) -> usize {
        let mut stops = self.run.snapshot_steps.iter().copied();
        let next = stops.find(|&step| step > self.history.steps);
        next.unwrap_or(self.run.steps) - self.history.steps
    }
}

/// Runs that make their updates together, until one of them has finished.
struct Lockstep<'r, 'a> {
    runs: Vec<Active<'r, 'a>>,
    updaters: Vec<Updater<'a>>,
    /// The members in each updater.
    stack_size: usize,
    stretch: usize,
}

impl<'r, 'a> Lockstep<'r, 'a> {
    fn new(unfinished: Vec<(&'r mut Run<'a>, &'r mut History)>, engine: Engine) -> Result<Self> {
        let mut learners = Vec::new();
        let mut runs = Vec::new();
        for (run, history) in unfinished {
            let first = learners.len();
            learners.append(&mut run.members);
            let members = first..learners.len();
            runs.push(Active {
                run,
                history,
                members,
            });
        }
        let first = &runs[0].run;
        let stack_size = if engine.stacks_networks() {
            learners.len()
        } else {
            1
        };
        let work = stack_size * first.batch_size * learners[0].state.weights.count();
        let mut updaters = Vec::new();
        while !learners.is_empty() {
            let stack = learners.drain(..stack_size).collect();
            updaters.push(Updater::new(
                stack,
                engine,
                first.architecture,
                first.precision,
                first.tau,
            )?);
        }
        Ok(Self {
            runs,
            updaters,
            stack_size,
            stretch: (STRETCH_WORK / work).clamp(1, LONGEST_STRETCH),
        })
    }

    fn states(&self, run: usize) -> Result<Vec<NetworkState>> {
        let state =
            |member: usize| self.updaters[member / self.stack_size].state(member % self.stack_size);
        self.runs[run].members.clone().map(state).collect()
    }

    /// For each updater, its members' losses, update by update.
    fn update(&mut self, updates: usize) -> Result<Vec<Vec<Loss>>> {
        let stretch = |updater: &mut Updater| {
            let mut losses = Vec::new();
            for _ in 0..updates {
                updater.update(&mut losses)?;
            }
            Ok(losses)
        };
        match &mut self.updaters[..] {
            // A lone network stays on its own thread, and so in one core's cache.
            [only] => Ok(vec![stretch(only)?]),
            several => several.par_iter_mut().map(stretch).collect(),
        }
    }

    fn hand_back(self) -> Result<()> {
        let mut learners = Vec::new();
        for updater in self.updaters {
            learners.extend(updater.into_learners()?);
        }
        for active in self.runs {
            active.run.members = learners.drain(..active.members.len()).collect();
        }
        Ok(())
    }
}

impl Training for Lockstep<'_, '_> {
    fn is_finished(&self) -> bool {
        self.runs.iter().any(|it| it.history.steps == it.run.steps)
    }

    fn advance(&mut self) -> Result<()> {
        let stops = self.runs.iter().map(Active::updates_to_next_stop);
        let updates = stops.fold(self.stretch, usize::min);
        let losses = self.update(updates)?;
        for update in 0..updates {
            let of_stacks = losses
                .iter()
                .map(|it| &it[update * self.stack_size..][..self.stack_size]);
            let of_members: Vec<_> = of_stacks.flatten().copied().collect();
            for active in &mut self.runs {
                active.history.record(&of_members[active.members.clone()]);
            }
        }
        for run in 0..self.runs.len() {
            let step = self.runs[run].history.steps;
            if self.runs[run].run.snapshot_steps.contains(&step) {
                let snapshot = (self.runs[run].run.snapshot)(&self.states(run)?);
                self.runs[run].history.snapshots.insert(step, snapshot);
            }
        }
        Ok(())
    }

    fn steps_done(&self, run: usize) -> usize {
        self.runs[run].history.steps
    }

    fn save(&mut self, run: usize, checkpoints: &dyn Checkpoints) -> Result<()> {
        let states = self.states(run)?;
        let active = &mut self.runs[run];
        active.history.save(checkpoints, active.run.part, &states)
    }
}
