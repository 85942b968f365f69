//! Means, spreads and intervals.

use std::f64::consts::FRAC_PI_2;

use super::finite;

pub fn mean(values: &[f64]) -> f64 {
    super::mean(values.iter().copied())
}

/// Of a sample, so it needs two values.
pub fn standard_deviation(values: &[f64]) -> Option<f64> {
    let centre = mean(values);
    let length = values
        .iter()
        .fold(0.0, |length, value| libm::hypot(length, value - centre));
    finite(length / (values.len() as f64 - 1.0).sqrt())
}

/// Half the width of Student's 95% interval for the mean.
pub fn margin_of_mean(values: &[f64]) -> Option<f64> {
    standard_deviation(values)
        .map(|spread| student_95(values.len() - 1) * spread / (values.len() as f64).sqrt())
}

/// Half the width of a 95% interval for a statistic, from its values with each part of the sample left out in turn.
pub fn jackknife_margin(left_out: &[f64]) -> Option<f64> {
    margin_of_mean(left_out).map(|margin| margin * (left_out.len() - 1) as f64)
}

/// The value below which this share of `sorted` lies, interpolated as NumPy does.
pub fn quantile(sorted: &[f64], share: f64) -> f64 {
    let place = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[place as usize], sorted[place.ceil() as usize]);
    below + place.fract() * (above - below)
}

/// The t that Student's distribution exceeds in size one time in twenty.
pub fn student_95(freedom: usize) -> f64 {
    // Past this the quantile moves by less than 3e-4, and towards the safe side.
    let freedom = freedom.min(10_000);
    // P(|T| < √ν tan θ) is a finite series in cos θ (Abramowitz and Stegun, 26.7.3 and 26.7.4).
    let coverage = |angle: f64| {
        let (sine, cosine) = libm::sincos(angle);
        let (mut term, mut sum) = (if freedom % 2 == 1 { cosine } else { 1.0 }, 0.0);
        for power in (freedom % 2..freedom - 1).step_by(2) {
            sum += term;
            term *= cosine * cosine * (power + 1) as f64 / (power + 2) as f64;
        }
        if freedom % 2 == 1 {
            (angle + sine * sum) / FRAC_PI_2
        } else {
            sine * sum
        }
    };
    let (mut low, mut high) = (0.0, FRAC_PI_2);
    for _ in 0..56 {
        let middle = (low + high) / 2.0;
        *(if coverage(middle) < 0.95 {
            &mut low
        } else {
            &mut high
        }) = middle;
    }
    (freedom as f64).sqrt() * libm::tan(low)
}
