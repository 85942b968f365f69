//! The points that `exclude` leaves out.

use crate::manifest::axes::{Axis, find_axis};
use crate::manifest::definitions::Definitions;
use crate::manifest::error::{Checked, Span};
use crate::manifest::points::{AxisSet, Point};
use crate::manifest::references::Resolver;

pub(super) struct Exclusions(Vec<Exclusion>);

struct Exclusion {
    span: Span,
    /// Some axes, each with its excluded values in ascending order.
    values: Vec<(usize, Vec<u32>)>,
}

impl Exclusions {
    pub fn new(definitions: &Definitions, axes: &[Axis]) -> Checked<Self> {
        let example = "`exclude: [{algorithm: mc, noise: [0.1, 0.3]}]`";
        let mut exclusions = Vec::new();
        for node in &definitions.exclusions {
            let node = Resolver::without_axes(&definitions.vars).resolve(node)?;
            let mut values = Vec::new();
            for entry in node.entries("an exclusion", example)? {
                let axis = find_axis(axes, &entry.key, entry.span)?;
                values.push((axis, axes[axis].matching(&entry.value)?));
            }
            if !values.is_empty() {
                exclusions.push(Exclusion {
                    span: node.span,
                    values,
                });
            }
        }
        Ok(Self(exclusions))
    }

    pub fn cover(&self, point: &Point) -> bool {
        let has_one_of = |(axis, values): &(usize, Vec<u32>)| {
            point
                .get(*axis)
                .is_some_and(|own| values.binary_search(&own).is_ok())
        };
        self.0
            .iter()
            .any(|exclusion| exclusion.values.iter().all(has_one_of))
    }

    /// Refuses one in the main file that applies to none of the stages with these axes.
    pub fn refuse_idle(&self, stages: &[AxisSet]) -> Checked<()> {
        for Exclusion { span, values } in &self.0 {
            let applies = |stage: &AxisSet| values.iter().all(|(axis, _)| stage.contains(*axis));
            if !span.is_included() && !stages.iter().any(applies) {
                return span.refuse(
                    "no stage has all of these axes, so this excludes nothing",
                    "remove the entry, or one of its axes. Without it, `trustbell check` lists each stage's axes",
                );
            }
        }
        Ok(())
    }
}
