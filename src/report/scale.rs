//! From values to places along one side of a panel.

#[derive(Clone)]
pub struct Scale {
    is_log: bool,
    /// The ends, after the logarithm.
    low: f64,
    high: f64,
    pub ticks: Vec<f64>,
}

/// Keeps the arithmetic on a scale's ends finite.
const LARGEST: f64 = 1e300;

impl Scale {
    /// A scale that holds all `values`, but for those that a logarithm cannot take.
    pub fn new(values: impl Iterator<Item = f64>, is_log: bool, padding: f64) -> Self {
        let mut least = LARGEST;
        let mut most = -LARGEST;
        for value in values.filter(|&value| !is_log || value > 0.0) {
            let value = if is_log {
                libm::log10(value)
            } else {
                value.clamp(-LARGEST, LARGEST)
            };
            least = least.min(value);
            most = most.max(value);
        }
        let is_empty = least > most;
        if is_empty {
            least = 0.0;
            most = 1.0;
        }
        let margin = match most - least {
            span if span > 1e-9 * most.abs().max(1e-290) => span * padding,
            _ if is_log || most == 0.0 => 0.5,
            _ => most.abs() / 10.0,
        };
        // Bars and errors start at zero, and a margin there would suggest that they need not.
        let padded = |end: f64, margin: f64| {
            if end == 0.0 && !is_log && least != most {
                end
            } else {
                end + margin
            }
        };
        let low = padded(least, -margin);
        let high = padded(most, margin);
        Self {
            is_log,
            low,
            high,
            ticks: if is_log {
                log_ticks(low, high)
            } else {
                linear_ticks(low, high)
            },
        }
    }

    /// From 0 to 1. What lies outside stays at the edge.
    pub fn share(&self, value: f64) -> f64 {
        let value = if self.is_log {
            libm::log10(value.max(f64::MIN_POSITIVE))
        } else {
            value
        };
        ((value - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }

    /// The inverse of `share`.
    pub fn value_at(&self, share: f64) -> f64 {
        let value = self.low + share * (self.high - self.low);
        if self.is_log {
            libm::exp10(value)
        } else {
            value
        }
    }

    pub fn holds(&self, value: f64) -> bool {
        (self.value_at(0.0)..=self.value_at(1.0)).contains(&value)
    }

    pub fn can_show(&self, value: f64) -> bool {
        !self.is_log || value > 0.0
    }
}

fn linear_ticks(low: f64, high: f64) -> Vec<f64> {
    let rough = (high - low) / 5.0;
    let unit = libm::exp10(libm::log10(rough).floor());
    let is_enough = |factor: &f64| factor * unit >= rough * 0.999;
    let step = unit
        * [1.0, 2.0, 2.5, 5.0]
            .into_iter()
            .find(is_enough)
            .unwrap_or(10.0);
    // An end that is a tick but for rounding gets one.
    let first = (low / step - 1e-9).ceil() as i64;
    let last = (high / step + 1e-9).floor() as i64;
    (first..=last).map(|index| index as f64 * step).collect()
}

fn log_ticks(low: f64, high: f64) -> Vec<f64> {
    let factors: &[f64] = match high - low {
        ..0.6 => return linear_ticks(libm::exp10(low), libm::exp10(high)),
        ..1.6 => &[1.0, 2.0, 5.0],
        ..2.6 => &[1.0, 3.0],
        _ => &[1.0],
    };
    let every = ((high - low) / 6.0).ceil() as i32;
    let powers = (low.floor() as i32..=high.ceil() as i32).filter(|power| power % every == 0);
    let ticks = powers.flat_map(|power| {
        factors
            .iter()
            .map(move |factor| factor * libm::exp10(power.into()))
    });
    ticks
        .filter(|&tick| (low..=high).contains(&libm::log10(tick)))
        .collect()
}
