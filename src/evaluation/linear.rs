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
