//! Means, spreads and intervals.

use std::f64::consts::FRAC_PI_2;

/// Tables hold null for what cannot be computed, and never NaN.
pub fn finite(value: f64) -> Option<f64> {
    value.is_finite().then_some(value)
}

pub fn mean(values: &[f64]) -> f64 {
    mean_of(values.iter().copied())
}

pub fn mean_of(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

pub fn root_mean_square(values: &[f64]) -> f64 {
    mean_of(values.iter().map(|value| value * value)).sqrt()
}

/// Of a sample, so it needs two values.
pub fn standard_deviation(values: &[f64]) -> Option<f64> {
    if values.len() < 2 {
        return None;
    }
    let centre = mean(values);
    // The errors of a network that has diverged would overflow if they were squared.
    let length = values
        .iter()
        .fold(0.0, |length, value| libm::hypot(length, value - centre));
    finite(length / (values.len() as f64 - 1.0).sqrt())
}

/// Of the mean of a sample.
pub fn standard_error(values: &[f64]) -> Option<f64> {
    Some(standard_deviation(values)? / (values.len() as f64).sqrt())
}

/// Half the width of Student's 95% interval for the mean.
pub fn margin_of_mean(values: &[f64]) -> Option<f64> {
    let spread = standard_deviation(values)?;
    Some(student_95(values.len() - 1) * spread / (values.len() as f64).sqrt())
}

/// Half the width of a 95% interval for a statistic, from its values with each part of the sample
/// left out in turn.
pub fn jackknife_margin(left_out: &[f64]) -> Option<f64> {
    margin_of_mean(left_out).map(|margin| margin * (left_out.len() - 1) as f64)
}

/// The value below which this share of `sorted` lies, interpolated as NumPy does.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = share * (sorted.len() - 1) as f64;
    let below = sorted[place as usize];
    let above = sorted[place.ceil() as usize];
    below + place.fract() * (above - below)
}

pub fn median(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (!sorted.is_empty()).then(|| quantile(&sorted, 0.5))
}

/// Of pairs of a value and its weight. Of none, it is 0.
pub fn weighted_median(votes: impl Iterator<Item = (f64, f64)>) -> f64 {
    let mut votes: Vec<_> = votes.collect();
    votes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = votes.iter().map(|(_, weight)| weight).sum::<f64>() / 2.0;
    for (value, weight) in votes {
        left -= weight;
        if left <= 0.0 {
            return value;
        }
    }
    0.0
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub fn around(value: f64, margin: f64) -> Self {
        Self {
            low: value - margin,
            high: value + margin,
        }
    }

    pub fn middle_95(mut resampled: Vec<f64>) -> Self {
        resampled.sort_by(f64::total_cmp);
        Self {
            low: quantile(&resampled, 0.025),
            high: quantile(&resampled, 0.975),
        }
    }

    /// Allows for a bias of up to this size.
    pub fn widened(self, margin: f64) -> Self {
        Self {
            low: self.low - margin,
            high: self.high + margin,
        }
    }

    /// Allows for a second, independent error of the value.
    pub fn in_quadrature(self, value: f64, margin: f64) -> Self {
        Self {
            low: value - libm::hypot((value - self.low).max(0.0), margin),
            high: value + libm::hypot((self.high - value).max(0.0), margin),
        }
    }

    pub fn holds(self, value: f64) -> bool {
        self.low <= value && value <= self.high
    }

    pub fn if_finite(self) -> Option<Self> {
        (self.low.is_finite() && self.high.is_finite()).then_some(self)
    }
}

/// The t that Student's distribution exceeds in size one time in twenty.
pub fn student_95(freedom: usize) -> f64 {
    // Past this the quantile moves by less than 3e-4, and towards the safe side.
    let freedom = freedom.min(10_000);
    let mut low = 0.0;
    let mut high = FRAC_PI_2;
    for _ in 0..56 {
        let middle = (low + high) / 2.0;
        if student_coverage(freedom, middle) < 0.95 {
            low = middle;
        } else {
            high = middle;
        }
    }
    (freedom as f64).sqrt() * libm::tan(low)
}

/// P(|T| < √ν tan θ), a finite series in cos θ (Abramowitz and Stegun, 26.7.3 and 26.7.4).
fn student_coverage(freedom: usize, angle: f64) -> f64 {
    let (sine, cosine) = libm::sincos(angle);
    let is_odd = freedom % 2 == 1;
    let mut term = if is_odd { cosine } else { 1.0 };
    let mut sum = 0.0;
    for power in (freedom % 2..freedom - 1).step_by(2) {
        sum += term;
        term *= cosine * cosine * (power + 1) as f64 / (power + 2) as f64;
    }
    if is_odd {
        (angle + sine * sum) / FRAC_PI_2
    } else {
        sine * sum
    }
}
