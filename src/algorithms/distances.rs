//! How far pairs are from the training data.

use super::scaling::Scaling;
use crate::evaluation::statistics::median;
use crate::nn::{Activation, Frozen, Layer, Matrix, Weights};
use crate::random::Streams;

/// The training rows that distances are measured to.
const SAMPLE: usize = 4096;
/// Further training rows, which show what distance is usual.
const OTHERS: usize = 1024;

/// Euclidean, with every column standardised.
pub struct Distances {
    scaling: Scaling,
    sample: Frozen,
    /// The median distance of the other training rows.
    unit: f64,
}

fn squared_length(vector: &[f32]) -> f32 {
    vector.iter().map(|value| value * value).sum()
}

/// Gives |x − point|² − |x|² for each point, as one product of matrices.
pub fn offsets_network(points: &Matrix) -> Frozen {
    let layer = Layer {
        weight: points.values().iter().map(|value| -2.0 * value).collect(),
        bias: (0..points.rows())
            .map(|row| squared_length(points.row(row)))
            .collect(),
    };
    let layers = vec![layer];
    Frozen::new(&Weights { layers }, Activation::Relu)
}

impl Distances {
    pub fn new(training: &Matrix) -> Self {
        let mut rows: Vec<_> = (0..training.rows()).collect();
        Streams::new("distance sample", &[])
            .stream(0)
            .shuffle(&mut rows);
        let (sampled, others) = rows.split_at(SAMPLE.min(rows.len() - rows.len() / 5));
        let scaling = Scaling::of_matrix(training);
        let sample = scaling.applied_to(training.select(sampled));
        let mut distances = Self {
            scaling,
            sample: offsets_network(&sample),
            unit: 1.0,
        };
        let usual = distances.of(&training.select(&others[..others.len().min(OTHERS)]));
        distances.unit = median(&usual).map_or(1.0, |median| median.max(1e-6));
        distances
    }

    /// Takes at least this distance, in standard deviations, to be usual.
    pub fn no_finer_than(self, unit: f64) -> Self {
        Self {
            unit: self.unit.max(unit),
            ..self
        }
    }

    /// To the nearest of the sample, as a multiple of what is usual for the training data itself.
    pub fn of(&self, pairs: &Matrix) -> Vec<f64> {
        self.of_standardised(&self.scaling.applied_to(pairs.clone()))
    }

    /// The same for pairs that are standardised as the training data.
    pub fn of_standardised(&self, pairs: &Matrix) -> Vec<f64> {
        let rows: Vec<_> = (0..pairs.rows()).collect();
        let mut buffers = Vec::new();
        let mut distances = Vec::new();
        for rows in rows.chunks(48) {
            let chunk = pairs.select(rows);
            let offsets = self.sample.forward(&chunk, &mut buffers);
            for row in 0..rows.len() {
                let nearest = offsets.row(row).iter().copied().fold(f32::MAX, f32::min);
                let square = f64::from(nearest + squared_length(chunk.row(row)));
                distances.push(square.max(0.0).sqrt() / self.unit);
            }
        }
        distances
    }
}
