//! The one loop that every training runs in, so that any of them can be stopped and taken up again.

use anyhow::Result;

use crate::formats::tensors::TensorFile;

/// Reports that so much of a total is done. An error asks the algorithm to stop.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) -> Result<()> + Sync);

/// Where one run keeps its state, in named parts, and who hears how far it is.
pub trait Checkpoints: Sync {
    /// True now and then, and before an interruption.
    fn is_due(&self) -> bool;
    fn save(&self, part: &str, state: &TensorFile) -> Result<()>;
    fn load(&self, part: &str) -> Result<Option<TensorFile>>;
    fn remove(&self, part: &str) -> Result<()>;
    /// Tells that the run went on from a checkpoint.
    fn resumed_at(&self, step: usize);
    /// Tells how many steps are done. An error asks the training to stop.
    fn progress(&self, steps: usize) -> Result<()>;

    /// Lets an interruption through, in work before a training that has nothing to save.
    fn pause(&self) -> Result<()> {
        self.is_due();
        self.progress(0)
    }
}

/// For a training that nobody watches or resumes.
pub struct NoCheckpoints;

impl Checkpoints for NoCheckpoints {
    fn is_due(&self) -> bool {
        false
    }
    fn save(&self, _: &str, _: &TensorFile) -> Result<()> {
        Ok(())
    }
    fn load(&self, _: &str) -> Result<Option<TensorFile>> {
        Ok(None)
    }
    fn remove(&self, _: &str) -> Result<()> {
        Ok(())
    }
    fn resumed_at(&self, _: usize) {}
    fn progress(&self, _: usize) -> Result<()> {
        Ok(())
    }
}

/// One run, or several that advance together.
pub trait Training {
    fn is_finished(&self) -> bool;
    /// Does a short stretch of work. The result must not depend on where stretches end.
    fn advance(&mut self) -> Result<()>;
    fn steps_done(&self, run: usize) -> usize;
    fn save(&mut self, run: usize, checkpoints: &dyn Checkpoints) -> Result<()>;
}

/// `checkpoints` has an entry for each run.
pub fn train(training: &mut impl Training, checkpoints: &[&dyn Checkpoints]) -> Result<()> {
    while !training.is_finished() {
        // All runs get to save before any of them stops the training.
        let mut outcome = Ok(());
        for (run, &checkpoints) in checkpoints.iter().enumerate() {
            if checkpoints.is_due() {
                training.save(run, checkpoints)?;
            }
            outcome = outcome.and(checkpoints.progress(training.steps_done(run)));
        }
        outcome?;
        training.advance()?;
    }
    Ok(())
}
