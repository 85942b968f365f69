//! Small systems of linear equations.

/// Solves A X = B by Gauss–Jordan elimination, given the rows of [A B]. Returns the rows of X, which
/// are not finite if A is singular.
pub fn solve(mut rows: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    let unknowns = rows.len();
    for index in 0..unknowns {
        let size = |row: &usize| rows[*row][index].abs();
        let largest = (index..unknowns).max_by(|a, b| size(a).total_cmp(&size(b)));
        rows.swap(index, largest.unwrap_or(index));
        let pivot: Vec<_> = rows[index]
            .iter()
            .map(|value| value / rows[index][index])
            .collect();
        for row in &mut rows {
            let factor = row[index];
            for (value, pivot) in row.iter_mut().zip(&pivot) {
                *value -= factor * pivot;
            }
        }
        rows[index] = pivot;
    }
    rows.into_iter()
        .map(|mut row| row.split_off(unknowns))
        .collect()
}

/// It keeps several sums, which do not wait for each other.
pub fn dot(first: &[f64], second: &[f64]) -> f64 {
    const LANES: usize = 8;
    let (first, first_rest) = first.as_chunks::<LANES>();
    let (second, second_rest) = second.as_chunks::<LANES>();
    let mut sums = [0.0; LANES];
    let mut add = |first: &[f64], second: &[f64]| {
        for (sum, (first, second)) in sums.iter_mut().zip(first.iter().zip(second)) {
            *sum += first * second;
        }
    };
    for (first, second) in first.iter().zip(second) {
        add(first, second);
    }
    add(first_rest, second_rest);
    sums.iter().sum()
}
