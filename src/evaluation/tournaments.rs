//! Two selectors that test each candidate's residuals d against its difference h = q − q_j from every other.

use anyhow::Result;

use super::pool::Pool;
use super::statistics::mean;

/// Sums that do not wait for each other.
const LANES: usize = 4;

/// A candidate's q and d, with the mean of q.
#[derive(Clone, Copy)]
struct Entrant<'a> {
    q: &'a [f64],
    residuals: &'a [f64],
    mean: f64,
}

/// Means over the rows, for one pair.
struct Meeting {
    /// Of h times the first's d, and times the second's.
    moments: [f64; 2],
    /// The deviation of h. Where h is constant it is its size, which makes a moment the mean residual.
    scale: f64,
}

impl Meeting {
    fn of(first: Entrant, second: Entrant) -> Self {
        let centre = first.mean - second.mean;
        let mut sums = [[0.0; LANES]; 3];
        let mut add = |lane: usize, [q, other_q, d, other_d]: [f64; 4]| {
            let h = q - other_q;
            sums[0][lane] += h * d;
            sums[1][lane] += h * other_d;
            sums[2][lane] += (h - centre) * (h - centre);
        };
        let columns = [first.q, second.q, first.residuals, second.residuals];
        let [q, other_q, d, other_d] = columns.map(|it| it.as_chunks::<LANES>().0);
        for (((q, other_q), d), other_d) in q.iter().zip(other_q).zip(d).zip(other_d) {
            for lane in 0..LANES {
                add(lane, [q[lane], other_q[lane], d[lane], other_d[lane]]);
            }
        }
        let rows = first.q.len();
        for row in rows - rows % LANES..rows {
            add(0, columns.map(|it| it[row]));
        }
        let [own, other, variance] = sums.map(|lanes| lanes.iter().sum::<f64>() / rows as f64);
        let is_constant = variance.sqrt() <= 1e-9 * centre.abs();
        Self {
            moments: [own, other],
            scale: match is_constant {
                true => centre.abs().max(f64::MIN_POSITIVE),
                false => variance.sqrt(),
            },
        }
    }
}

/// Each candidate's score.
pub struct Tournaments {
    /// Liu et al., 2025: the largest |mean(f d)| / std f, for f = q and for f = h.
    pub lstd: Vec<f64>,
    /// van der Laan et al.: the largest mean(h d) − ¼ max(0, mean(h (h − h′))), for h′ = v − v_j.
    pub pairwise_bellman: Vec<f64>,
}

pub fn tournaments(pool: &Pool, pause: &dyn Fn() -> Result<()>) -> Result<Tournaments> {
    let mut residuals = Vec::<Vec<f64>>::new();
    for candidate in pool.candidates {
        let own = (0..pool.rows()).map(|row| pool.residual(candidate, row));
        residuals.push(own.collect());
    }
    let mut entrants = Vec::new();
    for (candidate, residuals) in pool.candidates.iter().zip(&residuals) {
        entrants.push(Entrant {
            q: &candidate.q,
            residuals,
            mean: mean(&candidate.q),
        });
    }
    let zeros = vec![0.0; pool.rows()];
    let zero = Entrant {
        q: &zeros,
        residuals: &zeros,
        mean: 0.0,
    };

    let mut lstd = Vec::new();
    let mut pairwise_bellman = vec![0.0; entrants.len()];
    for (first, &entrant) in entrants.iter().enumerate() {
        pause()?;
        let alone = Meeting::of(entrant, zero);
        lstd.push(alone.moments[0].abs() / alone.scale);
        for (second, &other) in entrants[..first].iter().enumerate() {
            let Meeting { moments, scale } = Meeting::of(entrant, other);
            // h − h′ is the difference of the two residuals, and h changes its sign for the second.
            let penalty = (moments[0] - moments[1]).max(0.0) / 4.0;
            for (index, moment) in [(first, moments[0]), (second, -moments[1])] {
                lstd[index] = f64::max(lstd[index], moment.abs() / scale);
                pairwise_bellman[index] = f64::max(pairwise_bellman[index], moment - penalty);
            }
        }
    }
    Ok(Tournaments {
        lstd,
        pairwise_bellman,
    })
}
