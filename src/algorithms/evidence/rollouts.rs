//! A policy's episodes in each member of a learned model, from the logs' start states.
//!
//! Each episode is run twice: with only the task's own noise, which gives the estimate, and with all
//! the model's errors drawn as noise. The difference shows how much those errors matter to this policy.

use anyhow::Result;
use rayon::prelude::*;

use super::findings::Departure;
use super::inquiry::Inquiry;
use super::luck::{Luck, without_luck};
use crate::algorithms::distances::Distances;
use crate::algorithms::dynamics::{MemberEnv, Noise};
use crate::domain::{Policy, Rollout};
use crate::evaluation::margins::{MemberReturns, UNFAMILIAR};
use crate::random::Streams;

/// A rollout stops when this share of the horizon is left, and the rest is taken to be like its
/// last steps.
const TAIL: f64 = 0.01;
/// Disagreement costs a step of its own, so it is looked at once in so many steps.
const LOOK_EVERY: usize = 4;
const FEWEST_STARTS: usize = 24;
const MOST_STARTS: usize = 20_000;
const BATCH: usize = 96;
/// In standard deviations. Dense logs would otherwise make the least step beside them look remote.
const FINEST_DISTANCE: f64 = 0.1;

type Pause<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// Sums over the smooth episodes of one member.
struct Looks {
    /// At each look: the running episodes, and the sum of their strains.
    by_look: Vec<[f64; 2]>,
    /// These are discounted.
    weight: f64,
    disagreement: f64,
    remoteness: f64,
    squared_inputs: Vec<f64>,
    /// The chances of actions that the logs lack, at every step.
    unlogged: f64,
}

pub fn run(
    inquiry: &Inquiry,
    luck: Option<&Luck>,
    pause: Pause,
) -> Result<(Vec<MemberReturns>, Departure)> {
    let logs = inquiry.logs;
    let steps = inquiry.discounting.steps_for_all_but(TAIL);
    let mut firsts: Vec<_> = (0..logs.rows())
        .filter(|&row| logs.step[row] == 0)
        .collect();
    Streams::new("start states", &[inquiry.seed])
        .stream(0)
        .shuffle(&mut firsts);
    let count = (inquiry.budget.model_steps / steps).clamp(FEWEST_STARTS, MOST_STARTS);
    let starts: Vec<_> = firsts.iter().copied().cycle().take(count).collect();

    let distances = Distances::new(&logs.pairs).no_finer_than(FINEST_DISTANCE);
    let members = (0..inquiry.model.members()).into_par_iter().map(|member| {
        let simulation = Simulation {
            inquiry,
            distances: &distances,
            luck,
            member,
            steps,
            pause,
        };
        let mut looks = Looks {
            by_look: vec![[0.0; 2]; steps.div_ceil(LOOK_EVERY)],
            weight: 0.0,
            disagreement: 0.0,
            remoteness: 0.0,
            unlogged: 0.0,
            squared_inputs: vec![0.0; logs.pairs.cols()],
        };
        let mut returns = MemberReturns {
            start_states: firsts.len(),
            ..MemberReturns::default()
        };
        returns.smooth = simulation.returns(&starts, Noise::Task, Some(&mut looks))?;
        returns.rough = simulation.returns(&starts, Noise::AllErrors, None)?;
        returns.disagreement = looks.disagreement / looks.weight;
        returns.remoteness = looks.remoteness / looks.weight;
        returns.strain = returns.disagreement / inquiry.model.usual_disagreement();
        Ok((returns, looks))
    });
    let (members, looks): (Vec<_>, Vec<_>) =
        members.collect::<Result<Vec<_>>>()?.into_iter().unzip();
    let names = inquiry
        .encoding
        .names(inquiry.policy.action_space(), logs.pairs.cols());
    let departure = departure(&looks, count * members.len(), names);
    Ok((members, departure))
}

fn departure(members: &[Looks], episodes: usize, names: Vec<String>) -> Departure {
    let total = |part: &dyn Fn(&Looks) -> f64| members.iter().map(part).sum::<f64>();
    let mut departure = Departure::default();
    for look in 0..members[0].by_look.len() {
        let running = total(&|it| it.by_look[look][0]);
        if running > 0.0 {
            let strain = total(&|it| it.by_look[look][1]) / running;
            departure
                .by_step
                .push((look * LOOK_EVERY, running / episodes as f64, strain));
        }
    }
    for (input, name) in names.into_iter().enumerate() {
        let distance = (total(&|it| it.squared_inputs[input]) / total(&|it| it.weight)).sqrt();
        if departure
            .distance
            .is_none_or(|farthest| distance > farthest)
        {
            departure.distance = Some(distance);
            departure.place = Some(name);
        }
    }
    let leaving = departure
        .by_step
        .iter()
        .find(|(.., strain)| *strain > UNFAMILIAR);
    departure.leaves_at_step = leaving.map(|(step, ..)| *step);
    departure.unlogged_share = Some(total(&|it| it.unlogged) / episodes as f64);
    departure
}

struct Simulation<'a> {
    inquiry: &'a Inquiry<'a>,
    distances: &'a Distances,
    luck: Option<&'a Luck>,
    member: usize,
    steps: usize,
    pause: Pause<'a>,
}

impl Simulation<'_> {
    fn returns(
        &self,
        starts: &[usize],
        noise: Noise,
        mut looks: Option<&mut Looks>,
    ) -> Result<Vec<f64>> {
        let mut returns = Vec::new();
        let mut luck = Vec::new();
        for (batch, rows) in (0..).zip(starts.chunks(BATCH)) {
            let (more_returns, more_luck) = self.batch(rows, batch, noise, looks.as_deref_mut())?;
            returns.extend(more_returns);
            luck.extend(more_luck);
        }
        Ok(without_luck(returns, &luck))
    }

    /// Returns and their luck, from the observations of these rows. All policies and members meet the same luck in a batch.
    fn batch(
        &self,
        rows: &[usize],
        batch: u64,
        noise: Noise,
        mut looks: Option<&mut Looks>,
    ) -> Result<(Vec<f64>, Vec<f64>)> {
        let Inquiry {
            logs,
            model,
            policy,
            discounting,
            seed,
            ..
        } = *self.inquiry;
        let (obs, _) = logs.obs_and_actions(rows);
        let stream = Streams::new("model rollouts", &[seed]).stream(batch);
        let mut rollout = Rollout::new(
            MemberEnv::new(model, self.member, noise),
            policy,
            obs,
            stream,
        )?;
        let last_steps = self.steps.div_ceil(10);
        let tail = discounting.value_of_constant(1.0 - discounting.share_of_first(self.steps));
        let mut returns = vec![0.0; rows.len()];
        let mut luck = vec![0.0; rows.len()];
        let mut luck_stream = Streams::new("luck", &[seed, self.member as u64]).stream(batch);
        let mut running: Vec<_> = (0..rows.len()).collect();
        for step in 0..self.steps {
            if step.is_multiple_of(64) {
                (self.pause)()?;
            }
            let mut weight = discounting.discount(step);
            if let Some(looks) = looks
                .as_deref_mut()
                .filter(|_| step.is_multiple_of(LOOK_EVERY))
            {
                let chances = policy.chances_of_unlogged(&rollout.episodes.obs)?;
                let sum: f64 = running.iter().map(|&episode| chances[episode]).sum();
                looks.unlogged += LOOK_EVERY.min(self.steps - step) as f64 * weight * sum;
            }
            if let Some(judge) = self.luck {
                let of_step = judge.of_step(&rollout, policy, step, &mut luck_stream)?;
                for &episode in &running {
                    luck[episode] += weight * of_step[episode];
                }
            }
            rollout.step()?;
            if let Some(looks) = looks
                .as_deref_mut()
                .filter(|_| step.is_multiple_of(LOOK_EVERY))
            {
                self.look(&mut rollout.env, &running, step, looks);
            }
            if step + last_steps >= self.steps {
                weight += tail / last_steps as f64;
            }
            for &episode in &running {
                returns[episode] += weight * rollout.episodes.rewards[episode];
            }
            running.retain(|&episode| !rollout.episodes.ended[episode]);
            if running.is_empty() {
                break;
            }
        }
        Ok((returns, luck))
    }

    fn look(&self, env: &mut MemberEnv, running: &[usize], step: usize, looks: &mut Looks) {
        let discount = self.inquiry.discounting.discount(step);
        let disagreements = env.disagreements();
        let distances = self
            .distances
            .of_standardised(&env.standardised_inputs().select(running));
        for (&episode, distance) in running.iter().zip(distances) {
            looks.remoteness += discount * distance;
            let look = &mut looks.by_look[step / LOOK_EVERY];
            look[0] += 1.0;
            look[1] += disagreements[episode] / self.inquiry.model.usual_disagreement();
            looks.weight += discount;
            looks.disagreement += discount * disagreements[episode];
            for (sum, &input) in looks
                .squared_inputs
                .iter_mut()
                .zip(env.standardised_inputs().row(episode))
            {
                *sum += discount * f64::from(input * input);
            }
        }
    }
}
