use super::selectors::Pool;
pub fn consensus(pool: &Pool) -> Vec<f64> {
    pool.candidates[0].q.clone()
}
