//! What the importer found in a file, and what it did about it.

#[derive(Default)]
pub struct Findings {
    pub episodes: u64,
    /// The episodes whose first step is in the file.
    pub starts: u64,
    pub transitions: usize,
    pub terminals: usize,
    /// The rows are in no order that could be recovered.
    pub is_unordered: bool,
    counts: Vec<(usize, String)>,
    statements: Vec<String>,
}

impl Findings {
    /// `what` completes a sentence that starts with the count. Counts of the same thing add up.
    pub fn count(&mut self, count: usize, what: &str) {
        match self.counts.iter_mut().find(|(_, own)| own == what) {
            Some((sum, _)) => *sum += count,
            None if count > 0 => self.counts.push((count, what.into())),
            None => {}
        }
    }

    pub fn say(&mut self, statement: String) {
        if !self.statements.contains(&statement) {
            self.statements.push(statement);
        }
    }

    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let counts = self
            .counts
            .iter()
            .map(|(count, what)| format!("{count} {what}"));
        self.statements.iter().cloned().chain(counts)
    }
}
