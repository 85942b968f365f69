//! Policies in safetensors files. docs/files.md describes the format.

use anyhow::{Context, Result, bail, ensure};

use super::tensors::TensorFile;
use crate::domain::{
    ActionLabels, Bounds, Head, Normalization, Perceptron, PolicyTable, PolicyWeights, Spread,
    Squash, constant_log_std, place_of_largest,
};
use crate::nn::{Activation, Layer, Matrix, Weights};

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
            SavedBody::Table(table) => table.states.cols(),
        }
    }

    /// The number of its discrete actions, or of a continuous action's components.
    pub fn action_width(&self) -> usize {
        match &self.body {
            SavedBody::Perceptron(perceptron) => perceptron.weights.outputs(),
            SavedBody::Table(table) => table.actions.cols(),
        }
    }

    /// Only discrete actions have them.
    pub fn action_labels(&self) -> Option<ActionLabels> {
        let numbered = || ActionLabels::numbered(self.action_width());
        let labels = || self.labels.clone().unwrap_or_else(numbered);
        self.head.is_discrete().then(labels)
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
            SavedBody::Table(_) => {}
        }
        self.head = self.head.at_mode();
    }

    pub fn to_file(&self) -> TensorFile {
        let mut file = TensorFile::default();
        match &self.body {
            SavedBody::Perceptron(perceptron) => put_perceptron(&mut file, perceptron),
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
        let body = match file.shape("table.states") {
            Some(_) => SavedBody::Table(table(file)?),
            None => SavedBody::Perceptron(perceptron(file)?),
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
        for name in file.names().filter(|name| !is_of_task(name)) {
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
        for (name, ranges) in [("action", &file.bounds()?), ("output", &self.range)] {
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
            self.head != Head::Index,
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
    let head = choice(file, "output", &OUTPUTS)?.context("its metadata has no `output`")?;
    if !has_log_std {
        return Ok(head);
    }
    let Head::Actions(squash) = head else {
        bail!("it has `log_std`, so its `output` must be `tanh` or `clip`");
    };
    let squashes = [("clip", Squash::Clip), ("tanh", Squash::Tanh)];
    let limit = choice(file, "log_std_limit", &squashes)?;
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
    spread.is_after_squash = choice(file, "noise", &moments)?.unwrap_or(false);
    Ok(Head::Gaussian(squash, spread))
}

/// What the metadata's word under `name` stands for.
pub fn choice<T: Copy>(file: &TensorFile, name: &str, meanings: &[(&str, T)]) -> Result<Option<T>> {
    let Some(given) = file.metadata.get(name) else {
        return Ok(None);
    };
    match meanings.iter().find(|(word, _)| word == given) {
        Some(&(_, meaning)) => Ok(Some(meaning)),
        None => {
            let words: Vec<_> = meanings.iter().map(|(word, _)| *word).collect();
            bail!(
                "its `{name}` is `{given:.60}`, not `{}`",
                words.join("` or `")
            )
        }
    }
}

const LOG_STD_LAYER: [&str; 2] = ["log_std.weight", "log_std.bias"];

fn put_perceptron(file: &mut TensorFile, perceptron: &Perceptron) {
    file.put_weights("", &perceptron.weights);
    let activation = match perceptron.activation {
        Activation::Relu => "relu",
        Activation::Tanh => "tanh",
    };
    file.set_field("activation", activation);
    if let Some(clip) = perceptron.output_clip {
        file.set_field("output_clip", clip);
    }
    if let Some(Normalization { mean, std, clip }) = &perceptron.normalization {
        file.put_list("obs_mean", mean);
        file.put_list("obs_std", std);
        if let Some(clip) = clip {
            file.set_field("obs_clip", clip);
        }
    }
    match &perceptron.log_std {
        Some(layer) if layer.weight.iter().all(|&weight| weight == 0.0) => {
            file.put_list("log_std", &layer.bias);
        }
        Some(layer) => {
            let [weight, bias] = LOG_STD_LAYER;
            file.put(weight, &[layer.outputs(), layer.inputs()], &layer.weight);
            file.put_list(bias, &layer.bias);
        }
        None => {}
    }
}

fn perceptron(file: &TensorFile) -> Result<Perceptron> {
    let weights = file.weights("")?;
    let activations = [("relu", Activation::Relu), ("tanh", Activation::Tanh)];
    let activation = choice(file, "activation", &activations)?;
    let output_clip = file.optional_field::<f32>("output_clip")?;
    ensure!(
        output_clip.is_none_or(|clip| clip > 0.0),
        "`output_clip` must be positive"
    );
    Ok(Perceptron {
        activation: activation.context("its metadata has no `activation`")?,
        output_clip,
        normalization: normalization(file, weights.inputs())?,
        log_std: log_std(file, &weights)?,
        weights,
    })
}

fn log_std(file: &TensorFile, weights: &Weights) -> Result<Option<Layer>> {
    let layer = match (file.shape("log_std"), file.shape(LOG_STD_LAYER[0])) {
        (None, None) => return Ok(None),
        (Some(_), None) => constant_log_std(weights, file.values("log_std")?),
        (None, Some(_)) => file.named_layers(&["log_std".into()])?.layers.remove(0),
        (Some(_), Some(_)) => bail!("it has both `log_std` and `log_std.weight`"),
    };
    let last = &weights.layers[weights.layers.len() - 1];
    ensure!(
        layer.bias.len() == last.bias.len() && layer.weight.len() == last.weight.len(),
        "its `log_std` must have the shape of its last layer, or a value for each output"
    );
    Ok(Some(layer))
}

fn normalization(file: &TensorFile, width: usize) -> Result<Option<Normalization>> {
    let clip = file.optional_field::<f32>("obs_clip")?;
    if file.shape("obs_mean").is_none() && file.shape("obs_std").is_none() {
        ensure!(
            clip.is_none_or(|clip| clip == f32::INFINITY),
            "it has `obs_clip` without `obs_mean` and `obs_std`"
        );
        return Ok(None);
    }
    let mean = file.values::<f64>("obs_mean")?;
    let std = file.values::<f64>("obs_std")?;
    ensure!(
        mean.len() == width && std.len() == width,
        "`obs_mean` and `obs_std` must have {width} values each"
    );
    ensure!(
        std.iter().all(|&it| it > 0.0) && clip.is_none_or(|it| it > 0.0),
        "`obs_std` and `obs_clip` must be positive"
    );
    Ok(Some(Normalization { mean, std, clip }))
}

fn put_table(file: &mut TensorFile, table: &PolicyTable) {
    for (name, matrix) in [
        ("table.states", &table.states),
        ("table.actions", &table.actions),
    ] {
        file.put(name, &[matrix.rows(), matrix.cols()], &matrix.values());
    }
    file.set_field("columns", &table.columns);
    if let Some(error) = table.guess_error {
        file.set_field("guess_error", error);
    }
}

fn table(file: &TensorFile) -> Result<PolicyTable> {
    let matrix = |name: &str| match file.shape(name) {
        Some(&[rows, cols]) if rows * cols > 0 => {
            Ok(Matrix::from_values(rows, cols, &file.values(name)?))
        }
        _ => bail!("its `{name}` is not a matrix"),
    };
    let table = PolicyTable {
        columns: file.field("columns")?,
        states: matrix("table.states")?,
        actions: matrix("table.actions")?,
        guess_error: file.optional_field("guess_error")?,
    };
    ensure!(
        table.states.rows() == table.actions.rows() && table.states.cols() == table.columns.0.len(),
        "its `columns`, `table.states` and `table.actions` do not fit each other"
    );
    Ok(table)
}
