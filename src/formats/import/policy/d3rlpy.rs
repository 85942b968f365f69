//! The `.d3` files of d3rlpy's `save`: a pickle of its settings as JSON, and of a `torch.save` of
//! its modules. At its mode the policy must act as `predict` does.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::found::Found;
use super::layouts::{
    USUAL_SPREAD, activation, average_outputs, numbered, refuse_leftovers, take_layers,
    take_log_std, take_per_action,
};
use crate::domain::{Bounds, Head, Normalization, Spread, Squash, constant_log_std};
use crate::formats::import::array::Budget;
use crate::formats::import::pickle::Object;
use crate::formats::import::python_json;
use crate::formats::import::torch::{self, Tensors};
use crate::nn::{Activation, Layer, Weights};

const EXPORT: &str = "export it with `save_policy(\"x.onnx\")`, and give that";
/// PyTorch's, which d3rlpy leaves as it is.
const BATCH_NORM_EPSILON: f64 = 1e-5;

/// How an algorithm acts.
#[derive(Clone, Copy)]
enum Actor {
    Deterministic,
    TanhGaussian,
    /// Noise around the squashed mean, whose log deviation has these limits.
    Gaussian([f32; 2]),
    Categorical,
    /// By the mean of its critics.
    Greedy,
}

pub fn is_model(root: Object) -> bool {
    root.get("torch").is_some() && root.get("config").is_some()
}

pub fn read(root: Object, budget: &Budget) -> Result<Found> {
    let settings = root
        .get("config")
        .and_then(Object::text)
        .unwrap_or_default();
    let settings =
        python_json(settings).context("it is a model of d3rlpy, whose `config` is not JSON")?;
    let algorithm = type_of(&settings["config"]);
    let options = &settings["config"]["params"];
    let (actor, module) = actor(algorithm, options)?;
    ensure!(
        matches!(
            settings["observation_shape"].as_array().map(Vec::as_slice),
            Some([Value::Number(_)])
        ),
        "its observations are images or tuples, and not one vector: {EXPORT}"
    );
    let encoder = options.get("actor_encoder_factory");
    let activation = encoder_activation(encoder.unwrap_or(&options["encoder_factory"]))?;

    let saved = root.get("torch").context("it has no `torch`")?.bytes()?;
    let mut tensors = torch::read_module(&saved, module, budget)?;
    let mut found = match actor {
        Actor::Greedy => greedy(&mut tensors, &settings)?,
        _ => with_actor(&mut tensors, actor)?,
    };
    refuse_leftovers(&tensors)?;
    found.origin = Some("d3rlpy");
    found.activation = Some(activation);
    found.normalization = normalization(&options["observation_scaler"], found.weights.inputs())?;
    if !found.head.is_discrete() {
        found.range = Some(range(&options["action_scaler"], found.weights.outputs())?);
    }
    Ok(found)
}

fn type_of(setting: &Value) -> &str {
    setting["type"].as_str().unwrap_or("none")
}

/// With the name of the module that acts.
fn actor(algorithm: &str, options: &Value) -> Result<(Actor, &'static str)> {
    Ok(match algorithm {
        "ddpg" | "td3" | "td3_plus_bc" | "rebrac" | "prdc" => (Actor::Deterministic, "policy"),
        "sac" | "cql" | "cal_ql" => (Actor::TanhGaussian, "policy"),
        "iql" => (Actor::Gaussian([-5.0, 2.0]), "policy"),
        "awac" => (Actor::Gaussian([-6.0, 0.0]), "policy"),
        "bc" if options["policy_type"] == "stochastic" => {
            (Actor::Gaussian([-4.0, 15.0]), "imitator")
        }
        "bc" => (Actor::Deterministic, "imitator"),
        "discrete_sac" => (Actor::Categorical, "policy"),
        "discrete_bc" => (Actor::Categorical, "imitator"),
        "dqn" | "double_dqn" | "discrete_cql" | "nfq" => (Actor::Greedy, "q_funcs"),
        "decision_transformer" | "discrete_decision_transformer" | "tacr" => {
            bail!(
                "it is d3rlpy's `{algorithm}`, which acts on the history and not on an observation"
            )
        }
        "bcq" | "bear" | "crr" => {
            bail!(
                "it is d3rlpy's `{algorithm}`, which picks among random actions: write its actions as `columns` of the logs"
            )
        }
        "fqe" => {
            bail!("it is d3rlpy's `fqe`, which is no policy: give the policy that it evaluates")
        }
        _ => bail!("it is d3rlpy's `{algorithm:.60}`, which does not act by one network: {EXPORT}"),
    })
}

fn encoder_activation(factory: &Value) -> Result<Activation> {
    let kind = type_of(factory);
    ensure!(
        ["default", "vector"].contains(&kind),
        "it has the encoder `{kind:.60}`, which cannot be run: {EXPORT}"
    );
    let options = &factory["params"];
    let name = options["activation"].as_str().unwrap_or("relu");
    let last = options["last_activation"].as_str().unwrap_or(name);
    ensure!(
        options["use_layer_norm"] != true
            && options["exclude_last_activation"] != true
            && last == name,
        "its encoder has layer normalisation or another last activation, which cannot be run: {EXPORT}"
    );
    activation(name).map_err(|error| anyhow::anyhow!("{error}: {EXPORT}"))
}

fn with_actor(tensors: &mut Tensors, actor: Actor) -> Result<Found> {
    let is_gaussian = matches!(actor, Actor::TanhGaussian | Actor::Gaussian(_));
    let (weights, last_norm) = take_network(tensors, "", if is_gaussian { "_mu" } else { "_fc" })?;
    let mut log_std = take_log_std(tensors, "_logstd", &weights)?;
    if let Some((layer, norm)) = log_std.as_mut().zip(last_norm) {
        norm.fold_into(layer);
    }
    let mut found = Found::new(None, weights);
    match actor {
        Actor::TanhGaussian => found.add_noise(log_std, Squash::Tanh, USUAL_SPREAD),
        Actor::Gaussian([low, high]) => {
            if log_std.is_none() {
                let mut values = take_per_action(tensors, "_logstd", found.weights.outputs())?;
                for value in &mut values {
                    *value = low + (high - low) / (1.0 + libm::expf(-*value));
                }
                log_std = Some(constant_log_std(&found.weights, values));
            }
            let spread = Spread {
                is_after_squash: true,
                ..Spread::between(low, high, Squash::Clip)
            };
            found.add_noise(log_std, Squash::Tanh, spread);
        }
        Actor::Categorical => found.head = Head::Logits,
        Actor::Deterministic | Actor::Greedy => {}
    }
    Ok(found)
}

fn greedy(tensors: &mut Tensors, settings: &Value) -> Result<Found> {
    let kind = type_of(&settings["config"]["params"]["q_func_factory"]);
    ensure!(
        ["mean", "qr"].contains(&kind),
        "its Q function is `{kind:.60}`, and only `mean` and `qr` can be run: {EXPORT}"
    );
    let actions = settings["action_size"].as_u64().filter(|&count| count > 0);
    let actions = actions.context("it has no `action_size`")? as usize;
    let mut critics = vec![take_network(tensors, "0.", "_fc")?.0];
    while tensors.contains_key(&format!("{}._fc.weight", critics.len())) {
        critics.push(take_network(tensors, &format!("{}.", critics.len()), "_fc")?.0);
    }
    let shape = |critic: &Weights| -> Vec<_> {
        critic
            .layers
            .iter()
            .map(|it| (it.inputs(), it.outputs()))
            .collect()
    };
    ensure!(
        critics
            .iter()
            .all(|critic| shape(critic) == shape(&critics[0])),
        "its critics differ in shape"
    );
    let size: usize = critics[0]
        .layers
        .iter()
        .map(|layer| layer.weight.len())
        .sum();
    ensure!(
        size * critics.len() * critics.len() <= 64 << 20,
        "it has too many critics to run as one network: {EXPORT}"
    );
    let mut weights = Weights::mean_of(&critics);
    let quantiles = (weights.outputs() / actions).max(1);
    average_outputs(&mut weights, actions, |output| output / quantiles)?;
    Ok(Found {
        head: Head::Values,
        ..Found::new(None, weights)
    })
}

/// After training, batch normalisation is `scale` × input + `shift`.
struct BatchNorm {
    scale: Vec<f64>,
    shift: Vec<f64>,
}

impl BatchNorm {
    fn take(tensors: &mut Tensors, name: &str, width: usize) -> Result<Self> {
        let mut take = |part: &str| take_per_action(tensors, &format!("{name}.{part}"), width);
        let mean = take("running_mean")?;
        let variance = take("running_var")?;
        let weight = take("weight")?;
        let bias = take("bias")?;
        tensors.remove(&format!("{name}.num_batches_tracked"));
        let mut scale = Vec::new();
        let mut shift = Vec::new();
        for unit in 0..width {
            let deviation = (f64::from(variance[unit].max(0.0)) + BATCH_NORM_EPSILON).sqrt();
            scale.push(f64::from(weight[unit]) / deviation);
            shift.push(f64::from(bias[unit]) - f64::from(mean[unit]) * scale[unit]);
        }
        Ok(Self { scale, shift })
    }

    /// d3rlpy puts it after the activation, so it becomes a part of the next layer.
    fn fold_into(&self, next: &mut Layer) {
        for (row, bias) in next
            .weight
            .chunks_exact_mut(self.scale.len())
            .zip(&mut next.bias)
        {
            let mut sum = f64::from(*bias);
            for ((weight, scale), shift) in row.iter_mut().zip(&self.scale).zip(&self.shift) {
                sum += f64::from(*weight) * shift;
                *weight = (f64::from(*weight) * scale) as f32;
            }
            *bias = sum as f32;
        }
    }
}

/// An encoder and the layer `last`, with the normalisation that came before that layer.
fn take_network(
    tensors: &mut Tensors,
    prefix: &str,
    last: &str,
) -> Result<(Weights, Option<BatchNorm>)> {
    let (norms, mut names): (Vec<_>, Vec<_>) =
        numbered(tensors, &format!("{prefix}_encoder._layers."))
            .into_iter()
            .partition(|name| tensors.contains_key(&format!("{name}.running_mean")));
    names.push(format!("{prefix}{last}"));
    let mut weights = take_layers(tensors, &names)?;
    let mut last_norm = None;
    for (name, next) in norms.iter().zip(&mut weights.layers[1..]) {
        let norm = BatchNorm::take(tensors, name, next.inputs())?;
        norm.fold_into(next);
        last_norm = Some(norm);
    }
    Ok((weights, last_norm))
}

/// A scaler's parameter, which may be one number for all columns.
fn per_column(scaler: &Value, name: &str, width: usize) -> Result<Vec<f64>> {
    fn leaves(value: &Value) -> Vec<Option<f64>> {
        match value {
            Value::Array(items) => items.iter().flat_map(leaves).collect(),
            leaf => vec![leaf.as_f64()],
        }
    }
    let values: Option<Vec<_>> = leaves(&scaler["params"][name]).into_iter().collect();
    match values {
        Some(values) if values.len() == width => Ok(values),
        Some(values) if values.len() == 1 => Ok(vec![values[0]; width]),
        _ => bail!("the `{name}` of its scaler is not {width} numbers"),
    }
}

fn normalization(scaler: &Value, width: usize) -> Result<Option<Normalization>> {
    let values = |name| per_column(scaler, name, width);
    let (mean, std): (Vec<_>, Vec<_>) = match type_of(scaler) {
        "none" => return Ok(None),
        "standard" => {
            let deviations = values("std")?.into_iter().zip(values("eps")?);
            (
                values("mean")?,
                deviations.map(|(std, eps)| std + eps).collect(),
            )
        }
        "min_max" => {
            let ends = values("minimum")?.into_iter().zip(values("maximum")?);
            ends.map(|(low, high)| ((high + low) / 2.0, (high - low) / 2.0))
                .unzip()
        }
        other => bail!("its observation scaler is `{other:.60}`, which cannot be run: {EXPORT}"),
    };
    if let Some(column) = std.iter().position(|&deviation| deviation <= 0.0) {
        bail!("its scaler divides observation {column} by zero, so d3rlpy itself gives no action");
    }
    Ok(Some(Normalization {
        mean,
        std,
        clip: None,
    }))
}

/// A scaler is fitted to the logged actions, so its range is seldom exactly the task's.
fn range(scaler: &Value, width: usize) -> Result<Vec<Bounds>> {
    match type_of(scaler) {
        "none" => return Ok(vec![Bounds::UNIT; width]),
        "min_max" => {}
        other => bail!("its action scaler is `{other:.60}`, which cannot be run: {EXPORT}"),
    }
    let lows = per_column(scaler, "minimum", width)?;
    let mut range = Vec::new();
    for (low, high) in lows.into_iter().zip(per_column(scaler, "maximum", width)?) {
        let bounds = Bounds {
            low: low as f32,
            high: high as f32,
        };
        ensure!(
            bounds.low < bounds.high && bounds.half_width().is_finite(),
            "its action scaler does not have a range for each action"
        );
        range.push(bounds);
    }
    Ok(range)
}
