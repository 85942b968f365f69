//! Policies in safetensors files. docs/files.md describes the format.

mod bodies;

use anyhow::{Context, Result, bail, ensure};

use super::onnx::OnnxGraph;
use super::tensors::TensorFile;
use crate::domain::{
    ActionLabels, ActionSpace, Bounds, Head, Perceptron, PolicyTable, PolicyWeights, Spread,
    Squash, place_of_largest,
};
use bodies::{
    GRAPH, LOG_STD_LAYER, TABLE_STATES, graph, perceptron, put_graph, put_perceptron, put_table,
    table,
};

/// What a policy file holds, apart from its task and its bounds.
#[derive(Clone)]
pub struct SavedPolicy {
    pub body: SavedBody,
    pub head: Head,
    /// Without them, discrete actions go by the numbers of their outputs.
    pub labels: Option<ActionLabels>,
    /// What continuous actions are squashed into, where that need not be the task's bounds.
    pub range: Option<Vec<Bounds>>,
}

#[derive(Clone)]
pub enum SavedBody {
    Perceptron(Perceptron),
    Onnx(OnnxGraph),
    Table(PolicyTable),
}

impl SavedPolicy {
    pub fn new(body: SavedBody, head: Head) -> Self {
        Self {
            body,
            head,
            labels: None,
            range: None,
        }
    }

    pub fn inputs(&self) -> usize {
        match &self.body {
            SavedBody::Perceptron(perceptron) => perceptron.weights.inputs(),
            SavedBody::Onnx(graph) => graph.inputs,
            SavedBody::Table(table) => table.states.cols(),
        }
    }

    /// The number of its discrete actions, or of a continuous action's components.
    pub fn action_width(&self) -> usize {
        match &self.body {
            SavedBody::Perceptron(perceptron) => perceptron.weights.outputs(),
            SavedBody::Onnx(graph) => graph.actions,
            SavedBody::Table(table) => table.actions.cols(),
        }
    }

    /// Only discrete actions have them.
    pub fn action_labels(&self) -> Option<ActionLabels> {
        let numbered = || ActionLabels::numbered(self.action_width());
        let labels = || self.labels.clone().unwrap_or_else(numbered);
        self.head.is_discrete().then(labels)
    }

    /// Only continuous actions need `bounds`.
    pub fn action_space(&self, bounds: &[Bounds]) -> ActionSpace {
        match self.action_labels() {
            Some(labels) => ActionSpace::discrete(labels),
            None => ActionSpace::new(bounds),
        }
    }

    /// Leaves out all that only sampling needs.
    pub fn take_mode(&mut self) {
        match &mut self.body {
            SavedBody::Perceptron(perceptron) => perceptron.log_std = None,
            SavedBody::Table(table) if self.head.samples() => {
                for row in 0..table.actions.rows() {
                    let chances = table.actions.row_mut(row);
                    let likeliest = place_of_largest(chances);
                    chances.fill(0.0);
                    chances[likeliest] = 1.0;
                }
            }
            SavedBody::Table(_) | SavedBody::Onnx(_) => {}
        }
        self.head = self.head.at_mode();
    }

    pub fn to_file(&self) -> TensorFile {
        let mut file = TensorFile::default();
        match &self.body {
            SavedBody::Perceptron(perceptron) => put_perceptron(&mut file, perceptron),
            SavedBody::Onnx(graph) => put_graph(&mut file, graph),
            SavedBody::Table(table) => put_table(&mut file, table),
        }
        put_head(&mut file, self.head);
        if let Some(labels) = &self.labels {
            file.set_field("labels", labels);
        }
        if let Some(range) = &self.range {
            put_ranges(&mut file, "output", range);
        }
        file
    }

    /// Refuses a file with anything that the policy would not use, since it would then act differently.
    pub fn from_file(file: &TensorFile) -> Result<Self> {
        let body = if file.shape(TABLE_STATES).is_some() {
            SavedBody::Table(table(file)?)
        } else if file.shape(GRAPH).is_some() {
            SavedBody::Onnx(graph(file)?)
        } else {
            SavedBody::Perceptron(perceptron(file)?)
        };
        let has_log_std = matches!(&body, SavedBody::Perceptron(it) if it.log_std.is_some());
        let policy = Self {
            body,
            head: head(file, has_log_std)?,
            labels: file.optional_field("labels")?,
            range: ranges(file, "output")?,
        };
        policy.check_widths(file)?;
        let used = policy.to_file();
        let is_of_task =
            |name: &str| name.starts_with("task.") || ["action_low", "action_high"].contains(&name);
        for name in file
            .names()
            .filter(|&name| !is_of_task(name) && name != GRAPH)
        {
            ensure!(
                used.shape(name).is_some() || has_log_std && LOG_STD_LAYER.contains(&name),
                "it has a tensor `{name}`, which is no part of a policy"
            );
            let values = file.values::<f32>(name)?;
            ensure!(
                values.iter().all(|value| value.is_finite()),
                "`{name}` holds NaN or infinity"
            );
        }
        Ok(policy)
    }

    fn check_widths(&self, file: &TensorFile) -> Result<()> {
        let count = self.action_width();
        let bounds = file.bounds()?.filter(|_| !self.head.is_discrete());
        for (name, ranges) in [("action", &bounds), ("output", &self.range)] {
            ensure!(
                ranges.as_ref().is_none_or(|ranges| ranges.len() == count),
                "`{name}_low` and `{name}_high` must give a range for each of {count} actions"
            );
        }
        if let Some(labels) = &self.labels {
            ensure!(
                self.head.is_discrete() && labels.0.len() == count,
                "its `labels` must name each of {count} discrete actions"
            );
        }
        ensure!(
            self.head != Head::Index || matches!(self.body, SavedBody::Onnx(_)),
            "only an ONNX graph can have `output: index`"
        );
        Ok(())
    }
}

impl From<&PolicyWeights> for SavedPolicy {
    fn from(policy: &PolicyWeights) -> Self {
        let body = SavedBody::Perceptron(policy.perceptron());
        Self::new(body, Head::Actions(policy.output))
    }
}

impl TensorFile {
    pub fn from_policy(env: &str, policy: &PolicyWeights) -> Self {
        let mut file = SavedPolicy::from(policy).to_file();
        file.set_field("env", env);
        file
    }

    /// For a policy whose task is not one of Gymnasium's.
    pub fn put_bounds(&mut self, bounds: &[Bounds]) {
        put_ranges(self, "action", bounds);
    }

    pub fn bounds(&self) -> Result<Option<Vec<Bounds>>> {
        ranges(self, "action")
    }
}

fn put_ranges(file: &mut TensorFile, name: &str, ranges: &[Bounds]) {
    let (low, high): (Vec<_>, Vec<_>) = ranges.iter().map(|it| (it.low, it.high)).unzip();
    file.put_list(&format!("{name}_low"), &low);
    file.put_list(&format!("{name}_high"), &high);
}

fn ranges(file: &TensorFile, name: &str) -> Result<Option<Vec<Bounds>>> {
    let [low, high] = ["low", "high"].map(|end| format!("{name}_{end}"));
    if file.shape(&low).is_none() && file.shape(&high).is_none() {
        return Ok(None);
    }
    let lows = file.values::<f32>(&low)?;
    let highs = file.values::<f32>(&high)?;
    ensure!(
        lows.len() == highs.len() && lows.iter().zip(&highs).all(|(low, high)| low < high),
        "`{low}` and `{high}` must give a range for each action"
    );
    let pairs = lows.into_iter().zip(highs);
    Ok(Some(
        pairs.map(|(low, high)| Bounds { low, high }).collect(),
    ))
}

const OUTPUTS: [(&str, Head); 7] = [
    ("tanh", Head::Actions(Squash::Tanh)),
    ("clip", Head::Actions(Squash::Clip)),
    ("scaled", Head::Scaled),
    ("values", Head::Values),
    ("logits", Head::Logits),
    ("probabilities", Head::Probabilities),
    ("index", Head::Index),
];

fn put_head(file: &mut TensorFile, mut head: Head) {
    if head.samples() {
        file.set_field("actions", "sample");
    }
    if let Head::Gaussian(squash, spread) = head {
        head = Head::Actions(squash);
        if let Some((squash, limits)) = spread.limits {
            file.set_field("log_std_min", limits.low);
            file.set_field("log_std_max", limits.high);
            if squash == Squash::Tanh {
                file.set_field("log_std_limit", "tanh");
            }
        }
        if spread.is_after_squash {
            file.set_field("noise", "after");
        }
    }
    let (word, _) = OUTPUTS
        .iter()
        .find(|(_, it)| *it == head)
        .expect("every head is listed");
    file.set_field("output", word);
}

fn head(file: &TensorFile, has_log_std: bool) -> Result<Head> {
    let head = file
        .choice("output", &OUTPUTS)?
        .context("its metadata has no `output`")?;
    if !has_log_std {
        return Ok(head);
    }
    let Head::Actions(squash) = head else {
        bail!("it has `log_std`, so its `output` must be `tanh` or `clip`");
    };
    let squashes = [("clip", Squash::Clip), ("tanh", Squash::Tanh)];
    let limit = file.choice("log_std_limit", &squashes)?;
    let low = file.optional_field::<f32>("log_std_min")?;
    let high = file.optional_field::<f32>("log_std_max")?;
    let mut spread = match (low, high, limit) {
        (None, None, None) => Spread::UNLIMITED,
        (Some(low), Some(high), _) if low < high => {
            Spread::between(low, high, limit.unwrap_or(Squash::Clip))
        }
        _ => bail!("`log_std_min` and `log_std_max` must give a range together"),
    };
    let moments = [("before", false), ("after", true)];
    spread.is_after_squash = file.choice("noise", &moments)?.unwrap_or(false);
    Ok(Head::Gaussian(squash, spread))
}
