//! What an ONNX graph's output means. Only what is unambiguous is decided without the user.

use super::parameters::{Acting, LoadPolicy, OutputSort};
use crate::domain::{Head, Squash};
use crate::facts::{Facts, Known};
use crate::formats::import::policy::{Ending, FoundGraph};
use crate::formats::policies::{SavedBody, SavedPolicy};
use crate::kind::Refusal;
use crate::stages::facts::ACTION_LABELS;

impl LoadPolicy {
    pub(super) fn onnx_policy(
        &self,
        found: FoundGraph,
        task: Option<&Facts>,
    ) -> Result<SavedPolicy, Refusal> {
        let FoundGraph { mut graph, ending } = found;
        let of_task = task.and_then(|task| task.fact(ACTION_LABELS));
        let count = (self.labels.as_ref().map(Vec::len)).or(of_task.map(|labels| labels.0.len()));
        let is_continuous = count.is_none() && (task.is_some() || self.max_action.is_some());
        let width = graph.actions;
        let ask = |help: &str| {
            let cause = format!("nothing shows what the {width} numbers of its output are");
            Err(self.refusal("path", cause, help))
        };
        let head = match (self.output, ending) {
            (None | Some(OutputSort::Actions), Ending::Index(_)) => Head::Index,
            (Some(_), Ending::Index(_)) => {
                let cause = "its output is the number of an action";
                return Err(self.refusal("output", cause, "remove `output`"));
            }
            (Some(OutputSort::Logits), Ending::Softmax) => {
                let cause = "its output comes from a softmax";
                return Err(self.refusal("output", cause, "say `output: probabilities`"));
            }
            (Some(OutputSort::Actions), _) if count.is_some() && width == 1 => Head::Index,
            (Some(OutputSort::Actions), _) => Head::Actions(Squash::Clip),
            (Some(OutputSort::ScaledActions), _) => Head::Scaled,
            (Some(OutputSort::Logits), _) | (None, Ending::LogSoftmax) => Head::Logits,
            (Some(OutputSort::Probabilities), _) | (None, Ending::Softmax) => Head::Probabilities,
            (Some(OutputSort::Values), _) => Head::Values,
            (None, _) if count.is_some() && width == 1 => {
                return ask("add `output: actions` if it is the number of an action");
            }
            (None, _) if count.is_some() && self.actions == Some(Acting::Sample) => {
                return ask(
                    "add `output: logits`, `output: probabilities`, or `output: values` for Q-values",
                );
            }
            // The largest is taken, whichever they are.
            (None, _) if count.is_some() => Head::Values,
            (None, _) if is_continuous || ending == Ending::Tanh => Head::Actions(Squash::Clip),
            (None, _) => {
                return ask(
                    "for discrete actions add `output: values`, `output: logits` or `output: probabilities`, and for \
                     continuous ones `max_action: BOUND` or `env`",
                );
            }
        };
        if head == Head::Index {
            let own = match ending {
                Ending::Index(own) => own,
                _ => None,
            };
            graph.actions = own.or(count).filter(|&count| count > 0).ok_or_else(|| {
                let cause =
                    "it gives the number of an action, and nothing shows how many there are";
                self.refusal(
                    "path",
                    cause,
                    "list them, such as `labels: [0, 1, 2]`, or add `env`",
                )
            })?;
        } else if head.is_discrete() && width == 1 {
            let cause = "it has one output, and not one for each action";
            return Err(self.refusal("output", cause, "export a number for every action"));
        }
        Ok(SavedPolicy::new(SavedBody::Onnx(graph), head))
    }
}
