//! FQE, BRM and MC for a whole stack of networks, with the data on its device.
//!
//! All three have the loss mean (Q(s, a) − (G + d Q′(s′, a′)))². They differ in the return G, the discount d, the
//! row that s′ is taken from, and whether Q′ is the target network or gets a gradient too.

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};

use super::{Dataset, Loss, draw_batch, mc};
use crate::nn::{NetworkState, Stack, cuda};

#[derive(Clone, Copy, PartialEq)]
pub enum Objective {
    Fqe,
    Brm,
    Mc,
}

pub struct DeviceData {
    pairs: Tensor,
    next_pairs: Tensor,
    /// G and d.
    terms: Tensor,
    next_rows: Vec<u32>,
}

impl DeviceData {
    pub fn new(data: &Dataset, objective: Objective, gamma: f64, device: &Device) -> Result<Self> {
        // candle's kernel for taking rows counts in 32 bits.
        ensure!(
            data.rows() * data.pairs.cols() < 1 << 32,
            "a stack takes datasets of fewer than 2³² numbers"
        );
        let tails: Vec<_> = match objective {
            Objective::Mc => mc::tails(data, gamma)
                .iter()
                .map(|it| (it.discounted_return, it.discount, it.last_row))
                .collect(),
            _ => (0..data.rows())
                .map(|row| (data.reward[row], data.discount(row, gamma), row))
                .collect(),
        };
        let (shape, terms) = (
            (data.rows(), data.pairs.cols()),
            tails.iter().flat_map(|it| [it.0 as f32, it.1 as f32]),
        );
        Ok(Self {
            pairs: Tensor::from_vec(data.pairs.values(), shape, device)?,
            next_pairs: Tensor::from_vec(data.next_pairs.values(), shape, device)?,
            terms: Tensor::from_vec(terms.collect(), (data.rows(), 2), device)?,
            next_rows: tails.iter().map(|it| it.2 as u32).collect(),
        })
    }
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub data: &'a DeviceData,
    pub seed: u64,
    pub learning_rate: f64,
}

pub struct Stacked<'a> {
    pub stack: Stack,
    members: Vec<Member<'a>>,
    objective: Objective,
    batch_size: usize,
    tau: f64,
}

impl<'a> Stacked<'a> {
    /// Neighbours that share a dataset are served by one kernel.
    pub fn new(
        members: Vec<Member<'a>>,
        states: &[NetworkState],
        objective: Objective,
        batch_size: usize,
        tau: f64,
    ) -> Result<Self> {
        Ok(Self {
            stack: Stack::new(states, members[0].data.pairs.device())?,
            members,
            objective,
            batch_size,
            tau,
        })
    }

    /// The rows of s and of s′ that the fused engine would draw, as [updates, 2, members × batch].
    fn draw(&self, updates: usize) -> Result<Tensor> {
        let (mut all, mut rows) = (Vec::new(), vec![0; self.batch_size]);
        for ahead in 0..updates as u64 {
            let mut next_rows = Vec::new();
            for (Member { data, seed, .. }, steps) in self.members.iter().zip(self.stack.steps()) {
                draw_batch(*seed, steps + ahead, data.next_rows.len(), &mut rows);
                all.extend(rows.iter().map(|&row| row as u32));
                next_rows.extend(rows.iter().map(|&row| data.next_rows[row]));
            }
            all.extend(next_rows);
        }
        Ok(Tensor::from_vec(
            all,
            (updates, 2, self.members.len() * self.batch_size),
            self.members[0].data.pairs.device(),
        )?)
    }

    /// As [members, batch, width].
    fn gather(&self, part: fn(&DeviceData) -> &Tensor, rows: &Tensor) -> Result<Tensor> {
        let (mut parts, mut start) = (Vec::new(), 0);
        for sharers in self.members.chunk_by(|a, b| std::ptr::eq(a.data, b.data)) {
            let count = sharers.len() * self.batch_size;
            parts.push(part(sharers[0].data).index_select(&rows.narrow(0, start, count)?, 0)?);
            start += count;
        }
        Ok(Tensor::cat(&parts, 0)?.reshape((self.members.len(), self.batch_size, ()))?)
    }

    /// Makes so many updates, and only then hears from the device. Returns each update's loss for each member.
    pub fn advance(&mut self, updates: usize) -> Result<Vec<Vec<Loss>>> {
        let rates: Vec<_> = self
            .members
            .iter()
            .map(|member| member.learning_rate)
            .collect();
        let (rows, schedule, batch) = (
            self.draw(updates)?,
            self.stack.schedule(&rates, updates)?,
            self.batch_size,
        );
        let (mut sums, _shapes) = (Vec::new(), cuda::keep_shapes(rows.device()));
        for update in 0..updates {
            let (own, next) = (rows.get(update)?.get(0)?, rows.get(update)?.get(1)?);
            let (pairs, next_pairs) = (
                self.gather(|it| &it.pairs, &own)?,
                self.gather(|it| &it.next_pairs, &next)?,
            );
            let terms = self.gather(|it| &it.terms, &own)?;
            let (returns, discounts) = (terms.narrow(2, 0, 1)?, terms.narrow(2, 1, 1)?);

            let is_brm = self.objective == Objective::Brm;
            let activations = self.stack.forward(&if is_brm {
                Tensor::cat(&[&pairs, &next_pairs], 1)?
            } else {
                pairs
            })?;
            let outputs = activations.last().context("no layers")?;
            let q = outputs.narrow(1, 0, batch)?;
            let next_q = if is_brm {
                outputs.narrow(1, batch, batch)?
            } else {
                self.stack.forward_target(&next_pairs)?
            };
            let error = (&q - (returns + (&discounts * next_q)?)?)?;
            let slope = (&error * (2.0 / batch as f64))?;
            let gradient = if is_brm {
                Tensor::cat(&[&slope, &(&slope * discounts)?.neg()?], 1)?.contiguous()?
            } else {
                slope
            };
            sums.push(Tensor::cat(&[error.sqr()?.sum(1)?, q.sum(1)?], 1)?);
            self.stack
                .step(&activations, gradient, &schedule.get(update)?, self.tau)?;
        }
        let loss = |sums: Vec<f32>| Loss {
            loss: f64::from(sums[0]) / batch as f64,
            mean_q: f64::from(sums[1]) / batch as f64,
        };
        Ok(Tensor::stack(&sums, 0)?
            .to_vec3()?
            .into_iter()
            .map(|members| members.into_iter().map(loss).collect())
            .collect())
    }
}
