//! Random numbers that are the same on every machine and in every release.

use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

/// A family of numbered streams: one per episode, or per training step.
#[derive(Clone, Copy)]
pub struct Streams {
    seed: [u8; 32],
    first: u64,
}

impl Streams {
    /// Families that differ in their purpose or in any parameter are independent.
    pub fn new(purpose: &str, parameters: &[u64]) -> Self {
        let mut hasher = blake3::Hasher::new_derive_key(purpose);
        for parameter in parameters {
            hasher.update(&parameter.to_le_bytes());
        }
        Self {
            seed: hasher.finalize().into(),
            first: 0,
        }
    }

    /// The same family without its first so many streams.
    pub fn skipping(self, count: u64) -> Self {
        Self {
            first: self.first + count,
            ..self
        }
    }

    pub fn stream(self, number: u64) -> Stream {
        let mut generator = ChaCha8Rng::from_seed(self.seed);
        generator.set_stream(self.first + number);
        Stream {
            generator,
            spare_normal: None,
        }
    }
}

pub struct Stream {
    generator: ChaCha8Rng,
    spare_normal: Option<f64>,
}

impl Stream {
    /// Uniform in [0, 1).
    pub fn unit(&mut self) -> f64 {
        (self.generator.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.unit()
    }

    /// Uniform in 0..count.
    pub fn below(&mut self, count: usize) -> usize {
        ((u128::from(self.generator.next_u64()) * count as u128) >> 64) as usize
    }

    /// A place in `chances`, each by its chance. If they add up to less than 1, there may be none.
    pub fn pick(&mut self, chances: &[f32]) -> Option<usize> {
        const ROUNDING: f64 = 1e-4;
        let mut left = self.unit();
        for (place, &chance) in chances.iter().enumerate() {
            left -= f64::from(chance);
            if left < 0.0 {
                return Some(place);
            }
        }
        let last = chances.iter().rposition(|&chance| chance > 0.0);
        last.filter(|_| left < ROUNDING)
    }

    /// A standard normal, by Marsaglia's polar method.
    pub fn normal(&mut self) -> f64 {
        if let Some(spare) = self.spare_normal.take() {
            return spare;
        }
        loop {
            let x = self.between(-1.0, 1.0);
            let y = self.between(-1.0, 1.0);
            let square = x * x + y * y;
            if square > 0.0 && square < 1.0 {
                let scale = (-2.0 * libm::log(square) / square).sqrt();
                self.spare_normal = Some(y * scale);
                return x * scale;
            }
        }
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }

    /// Yields `total` answers of which exactly `keep` are true, every such choice being equally likely.
    pub fn choose(mut self, mut keep: usize, total: usize) -> impl Iterator<Item = bool> {
        (1..=total).rev().map(move |left| {
            let chosen = self.below(left) < keep;
            keep -= usize::from(chosen);
            chosen
        })
    }
}
