//! A loss, as the trainer sees it.

use crate::nn::Matrix;
use crate::random::Stream;

/// How many rows ahead of its copy a row of a batch is asked of memory.
pub const PREFETCH: usize = 8;

/// A loss touches only a network's inputs and outputs, so one objective serves every engine.
/// An update calls these in order. Each appends its rows to those of a stack's other members.
pub trait Objective: Send {
    /// Chooses the next batch.
    fn draw(&mut self, stream: &mut Stream);

    /// Appends the rows that the target network is asked about, if there is one.
    fn push_target_inputs(&self, _inputs: &mut Matrix) {}

    /// Takes the target network's answers.
    fn take_target_outputs(&mut self, _outputs: Outputs) {}

    fn push_inputs(&self, inputs: &mut Matrix);

    /// Appends ∂loss/∂outputs for each row of the inputs.
    fn push_gradient(&mut self, outputs: Outputs, gradient: &mut Matrix) -> Loss;
}

/// One member's rows of a stack's outputs.
#[derive(Clone, Copy)]
pub struct Outputs<'a> {
    pub(super) stack: &'a Matrix,
    pub(super) first_row: usize,
}

impl<'a> Outputs<'a> {
    #[inline]
    pub fn row(self, row: usize) -> &'a [f32] {
        self.stack.row(self.first_row + row)
    }

    /// The one output of a value network.
    #[inline]
    pub fn value(self, row: usize) -> f64 {
        self.row(row)[0].into()
    }
}

/// Means over a batch, before its update.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    pub loss: f64,
    /// 0 for a network that is no value function.
    pub mean_q: f64,
}
