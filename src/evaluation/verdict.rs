//! From each method's estimates to one value for each policy, and to which policy is better than which.

use super::margins::{HOPELESS, MemberReturns, NORMAL_95, Opinion, Pooled, Source};
use super::ranking::ranks_of_values;
use super::statistics::Interval;
use crate::random::Streams;

pub const VERSION: u32 = 2;
/// Support is good up to this margin, as a share of the stake.
const GOOD: f64 = 0.25;
/// Two policies in one model share part of their bias, and an order can be right where a difference
/// is not. So only this much of the biases counts against a pair.
const UNSHARED_BIAS: f64 = 0.5;
const DRAWS: usize = 4000;

/// The evidence on one policy.
pub struct Case {
    /// That of the rollouts or the counts comes first.
    pub opinions: Vec<Opinion>,
    pub members: Vec<MemberReturns>,
    pub stake: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Support {
    Good,
    Weak,
    None,
}

impl Support {
    pub fn name(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Weak => "weak",
            Self::None => "none",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub value: f64,
    /// Without support there is none.
    pub interval: Option<Interval>,
    pub support: Support,
    /// The method with the most weight.
    pub source: Source,
    margin: f64,
}

impl Case {
    /// Whether the two have the same models and episodes.
    pub fn is_paired_with(&self, other: &Self) -> bool {
        let shape = |case: &Self| (case.members.len(), case.members[0].smooth.len());
        shape(self) == shape(other)
    }

    fn standing(&self) -> Standing {
        let is_bounded = |it: &&Opinion| it.value.is_finite() && it.margin.is_finite();
        let bounded: Vec<_> = self.opinions.iter().filter(is_bounded).collect();
        let surest = bounded.iter().min_by(|a, b| a.margin.total_cmp(&b.margin));
        let Some(surest) = surest.filter(|it| !it.is_hopeless(self.stake)) else {
            let guess = surest.copied().unwrap_or(&self.opinions[0]);
            return Standing {
                value: guess.value,
                interval: None,
                support: Support::None,
                source: guess.source,
                margin: 2.0 * HOPELESS * self.stake,
            };
        };
        // The methods' errors are far from independent, so a vaguer one gains less by being
        // averaged in than the inverse of its variance would say.
        let mut sum = 0.0;
        let mut weights = 0.0;
        for opinion in &bounded {
            let ratio = if opinion.margin > surest.margin {
                surest.margin / opinion.margin
            } else {
                1.0
            };
            let weight = libm::pow(ratio, 4.0);
            sum += weight * opinion.value;
            weights += weight;
        }
        let value = sum / weights;
        // Where methods contradict each other, any of them may be the wrong one. So the interval
        // reaches each of theirs.
        let reaches = bounded
            .iter()
            .map(|it| (it.value - value).abs() - it.margin);
        let margin = reaches.fold(surest.margin, f64::max);
        let mut interval = Interval::around(value, margin);
        if let Some(own) = surest.interval.filter(|_| margin == surest.margin) {
            interval.low = value - (surest.value - own.low);
            interval.high = value + (own.high - surest.value);
        }
        Standing {
            value,
            interval: Some(interval),
            support: if margin <= GOOD * self.stake {
                Support::Good
            } else {
                Support::Weak
            },
            source: surest.source,
            margin,
        }
    }

    /// The margin of this policy's rollouts minus another's, episode by episode in each model.
    fn paired_margin(&self, other: &Self) -> f64 {
        let mut differences = Vec::new();
        let mut weights = Vec::new();
        for (own, others) in self.members.iter().zip(&other.members) {
            let pairs = own.smooth.iter().zip(&others.smooth);
            differences.push(pairs.map(|(own, others)| own - others).collect());
            weights.push((own.weight() * others.weight()).sqrt());
        }
        let pooled = Pooled::of(&differences, &weights, self.members[0].start_states);
        let [own, others] = [self.opinions[0], other.opinions[0]];
        if let Some((own_interval, others_interval)) = own.interval.zip(others.interval) {
            // Bounds on unlogged pairs are no spread, so they add up: the higher value's downwards, and
            // the lower one's upwards.
            let sampling = |it: Opinion| it.margin - it.bias;
            let downwards =
                |it: Opinion, interval: Interval| it.value - interval.low - sampling(it);
            let upwards = |it: Opinion, interval: Interval| interval.high - it.value - sampling(it);
            let bias = match own.value >= others.value {
                true => downwards(own, own_interval) + upwards(others, others_interval),
                false => downwards(others, others_interval) + upwards(own, own_interval),
            };
            return pooled.margin() + bias + 1e-5 * own.value.abs();
        }
        libm::hypot(
            pooled.margin(),
            UNSHARED_BIAS * libm::hypot(own.bias, others.bias),
        )
    }
}

/// Two policies, the one with the higher value first.
pub struct Pair {
    pub first: usize,
    pub second: usize,
    pub difference: f64,
    /// What the difference must exceed. There is none if either has no support.
    pub margin: Option<f64>,
}

impl Pair {
    pub fn is_decided(&self) -> bool {
        self.margin.is_some_and(|margin| self.difference > margin)
    }
}

/// Policies go by their places among the cases.
pub struct Verdict {
    pub standings: Vec<Standing>,
    /// From the highest value.
    pub order: Vec<usize>,
    pub pairs: Vec<Pair>,
    /// Of being the best.
    pub chances: Vec<f64>,
}

impl Verdict {
    pub fn of(cases: &[Case]) -> Self {
        let standings: Vec<_> = cases.iter().map(Case::standing).collect();
        let ranks = ranks_of_values(&standings.iter().map(|it| it.value).collect::<Vec<_>>());
        let mut order: Vec<_> = (0..cases.len()).collect();
        order.sort_by_key(|&policy| ranks[policy]);

        let margin = |first: usize, second: usize| {
            let apart = libm::hypot(standings[first].margin, standings[second].margin);
            // What the other methods have changed is not paired.
            let shift = |policy: usize| standings[policy].value - cases[policy].opinions[0].value;
            let paired =
                cases[first].paired_margin(&cases[second]) + (shift(first) - shift(second)).abs();
            let is_uncontested =
                |policy: usize| standings[policy].margin <= cases[policy].opinions[0].margin;
            let is_supported = |policy: usize| standings[policy].interval.is_some();
            match [first, second]
                .into_iter()
                .all(|it| is_supported(it) && is_uncontested(it))
            {
                true => apart.min(paired),
                false => apart,
            }
        };
        let mut pairs = Vec::new();
        for (place, &first) in order.iter().enumerate() {
            for &second in &order[place + 1..] {
                let difference = standings[first].value - standings[second].value;

                let both = standings[first].interval.and(standings[second].interval);
                let margin = both.map(|_| margin(first, second));
                pairs.push(Pair {
                    first,
                    second,
                    difference,
                    margin,
                });
            }
        }

        // Each policy's own error is sized so that, between two, it gives their pair's margin.
        let leader = order
            .iter()
            .copied()
            .find(|&it| standings[it].interval.is_some());
        let deviation = |policy: usize| {
            let own = standings[policy].margin;
            let rival = leader
                .filter(|&it| it != policy)
                .or(order.iter().copied().find(|&it| it != policy));
            let tightening = rival.map_or(1.0, |it| {
                margin(policy, it) / libm::hypot(own, standings[it].margin)
            });
            own * tightening.min(1.0) / NORMAL_95
        };
        let deviations: Vec<_> = (0..cases.len()).map(deviation).collect();
        // A guess says nothing about who is best, so each counts as level with the leader.
        let level = leader.map_or(0.0, |it| standings[it].value);
        let centres: Vec<_> = standings
            .iter()
            .map(|it| it.interval.map_or(level, |_| it.value))
            .collect();
        let chances = chances_of_being_best(&centres, &deviations);
        Self {
            standings,
            order,
            pairs,
            chances,
        }
    }

    /// `logged` is the interval of what the logs' own behaviour earned.
    pub fn in_words(&self, names: &[String], logged: Option<Interval>) -> String {
        let (supported, unsupported): (Vec<usize>, Vec<usize>) = self
            .order
            .iter()
            .partition(|&&it| self.standings[it].interval.is_some());
        let Some((&leader, others)) = supported.split_first() else {
            let who = if names.len() == 1 {
                "the policy goes"
            } else {
                "every policy goes"
            };
            return format!("The logs cannot tell: {who} where they have too little data.");
        };
        let is_beaten = |policy: &usize| {
            let mut pairs = self.pairs.iter();
            pairs.any(|pair| pair.first == leader && pair.second == *policy && pair.is_decided())
        };
        let rivals: Vec<_> = others.iter().copied().filter(|it| !is_beaten(it)).collect();
        let name = &names[leader];
        let mut text = match (others.len(), rivals.len(), unsupported.len()) {
            (0, _, 0) => format!("The logs cover {name}"),
            (0, _, _) => format!("The logs cover only {name}"),
            (_, 0, 0) => format!("{name} is the best policy"),
            (_, 0, _) => format!("{name} is the best of the policies that the logs cover"),
            _ => format!(
                "{name} leads, but the logs cannot tell it from {}",
                listed(names, &rivals)
            ),
        };
        text += match self.standings[leader].interval.zip(logged) {
            Some((own, logged)) if own.low > logged.high => {
                ". It earns more than the logs' own behaviour."
            }
            Some((own, logged)) if own.high < logged.low => {
                ". It earns less than the logs' own behaviour."
            }
            Some(_) => ". It may earn more or less than the logs' own behaviour.",
            None => ".",
        };
        if !unsupported.is_empty() {
            text += &format!(
                " They cannot tell the value of {}.",
                listed(names, &unsupported)
            );
        }
        text
    }
}

fn listed(names: &[String], policies: &[usize]) -> String {
    let names: Vec<_> = policies
        .iter()
        .map(|&policy| names[policy].as_str())
        .collect();
    match names.split_last() {
        Some((last, [])) => (*last).into(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
        None => String::new(),
    }
}

fn chances_of_being_best(centres: &[f64], deviations: &[f64]) -> Vec<f64> {
    let mut stream = Streams::new("chance of being best", &[]).stream(0);
    let mut wins = vec![0; centres.len()];
    for _ in 0..DRAWS {
        let drawn = centres
            .iter()
            .zip(deviations)
            .map(|(centre, deviation)| centre + deviation * stream.normal());
        let ranks = ranks_of_values(&drawn.collect::<Vec<_>>());
        for (wins, rank) in wins.iter_mut().zip(ranks) {
            *wins += u32::from(rank == 1);
        }
    }
    wins.into_iter()
        .map(|wins| f64::from(wins) / DRAWS as f64)
        .collect()
}
