//! Gives each point of a stage its checked parameters and its links to inputs.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::axes::{Axis, label_text};
use super::definitions::Definition;
use super::error::{Checked, Source, closest};
use super::outline::{Outline, input_keys};
use super::parameters::check_map;
use super::points::Point;
use super::references::Resolver;
use super::shape::Wiring;
use super::yaml::Entry;
use super::{Instance, Link, Setup, Stage, StageId};
use crate::kind::{Labels, Registration};

pub(super) struct Builder<'a> {
    pub vars: &'a [Definition],
    pub axes: &'a [Axis],
    pub sources: &'a [Source],
}

impl Builder<'_> {
    pub fn build(
        &self,
        id: StageId,
        stage: &Stage,
        outline: &Outline,
        wiring: &Wiring,
        into: &mut Vec<Instance>,
    ) -> Checked<()> {
        let mut setups: HashMap<Point, Arc<Setup>> = HashMap::new();
        for (row, picks) in stage.rows.iter().zip(&wiring.picks) {
            let named = row.point.only(wiring.named);
            let setup = match setups.get(&named) {
                Some(setup) => setup.clone(),
                None => setups.entry(named).or_insert(Arc::new(self.setup(outline, stage.kind, &row.point)?)).clone(),
            };
            let mut inputs = Vec::new();
            for ((input, groups), &pick) in outline.inputs.iter().zip(&wiring.groups).zip(picks) {
                let Some(role) = input.role else { continue };
                let start = inputs.len();
                inputs.extend(groups[pick].members.iter().map(|member| {
                    let labels = if role.gathers { self.pooled_labels(wiring, &member.point) } else { Labels::new() };
                    Link { role, labels, instance: member.instance }
                }));
                // By label, so that the order in which axes and values are written does not matter.
                inputs[start..].sort_by_cached_key(|link| link.labels.values().map(label_text).collect::<Vec<_>>());
            }
            into.push(Instance { stage: id, point: row.point.clone(), setup, inputs });
        }
        Ok(())
    }

    fn pooled_labels(&self, wiring: &Wiring, point: &Point) -> Labels {
        let label = |axis: usize| point.get(axis).map_or(Value::Null, |index| self.axes[axis].label(index));
        wiring.pooled.iter().map(|axis| (self.axes[axis].name.clone(), label(axis))).collect()
    }

    fn setup(&self, outline: &Outline, kind: &Registration, point: &Point) -> Checked<Setup> {
        let mut resolver = Resolver::new(self.vars, self.axes, Some(point));
        let inputs = input_keys(kind);
        let parameters = outline.entries.iter().filter(|entry| !inputs.contains(&entry.key.as_str()));
        let entries =
            parameters.map(|it| Ok(Entry { key: it.key.clone(), span: it.span, value: resolver.resolve(&it.value)? }));
        let entries = entries.collect::<Checked<Vec<_>>>()?;
        let mut values = check_map(&entries, outline.span, &kind.schema, &format!("`{}`", kind.signature.name))?;

        let mut files = Vec::new();
        for &parameter in kind.signature.sources {
            let Some(Entry { value, .. }) = entries.iter().find(|entry| entry.key == parameter) else { continue };
            let path = self.sources[value.span.source].folder.join(value.text().unwrap_or_default());
            if !path.is_file() {
                let siblings =
                    path.parent().and_then(|folder| folder.join(".").read_dir().ok()).into_iter().flatten().flatten();
                let names: Vec<_> =
                    siblings.filter_map(|entry| entry.file_name().into_string().ok()).take(1000).collect();
                let help = match closest(&path.file_name().unwrap_or_default().to_string_lossy(), &names) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None => "a path is relative to the file that names it".into(),
                };
                return value.span.refuse(format!("there is no file {}", path.display()), help);
            }
            values[parameter] = path.to_string_lossy().into();
            files.push((parameter, path));
        }

        let params = (kind.parse)(values).map_err(|refusal| {
            let span =
                entries.iter().find(|entry| entry.key == refusal.field).map_or(outline.span, |entry| entry.value.span);
            span.problem(refusal.message, refusal.help)
        })?;
        Ok(Setup { params, files })
    }
}
