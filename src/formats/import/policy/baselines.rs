//! Stable-Baselines3's zip files. The policy must act as `model.predict` does, with `deterministic`
//! at its mode and without it when it samples.

use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::found::{Found, Sampling};
use super::layouts::{
    USUAL_SPREAD, activation, average_outputs, numbered, refuse_leftovers, take_layers,
    take_log_std, take_per_action,
};
use super::settings::{class_name, class_path, is_true, numbers, with_pickle};
use super::vecnormalize::LastObservations;
use crate::domain::{Bounds, Head, Spread, Squash, constant_log_std};
use crate::formats::import::archive::Archive;
use crate::formats::import::array::Budget;
use crate::formats::import::python_json;
use crate::formats::import::torch::{self, Tensors};
use crate::nn::Weights;

const LARGEST_SETTINGS: usize = 16 << 20;
const VERSION_MEMBER: &str = "_stable_baselines3_version";

/// How the names of tensors start that play no part in an action, unless it is drawn with gSDE.
const NOT_ACTING: [&str; 10] = [
    "q_net_target.",
    "quantile_net_target.",
    "critic",
    "actor_target.",
    "actor.log_std",
    "actor.sde_features_extractor.",
    "log_std",
    "sde_features_extractor.",
    "value_net.",
    "mlp_extractor.value_net.",
];

#[derive(Clone, Copy, PartialEq)]
enum Family {
    /// And DDPG.
    Td3,
    /// And TQC.
    Sac,
    /// PPO, A2C and TRPO.
    OnPolicy,
    Dqn,
    QrDqn,
}

pub fn read(zip: &[u8], budget: &Budget) -> Result<Found> {
    let mut archive = Archive::open(Cursor::new(zip))?;
    let settings = archive.read("data", LARGEST_SETTINGS, budget)?;
    let settings =
        python_json(&String::from_utf8_lossy(&settings)).context("its `data` is not JSON")?;
    refuse_other_spaces(&settings, budget)?;
    let family = family(&settings["policy_class"])?;
    let options = &settings["policy_kwargs"];

    let mut tensors = torch::read(&archive.read("policy.pth", usize::MAX, budget)?, budget)?;
    // A clip makes SAC's last layer the first of a sequence.
    let clips_mean = family == Family::Sac && tensors.contains_key("actor.mu.0.weight");
    let layers = layer_names(family, clips_mean, &tensors);
    let mut found = Found::new(
        Some("Stable-Baselines3"),
        take_layers(&mut tensors, &layers)?,
    );
    let default_activation = if family == Family::OnPolicy {
        "tanh"
    } else {
        "relu"
    };
    let activation_name =
        class_name(&options["activation_fn"], "torch.nn").unwrap_or(default_activation);
    found.activation = Some(activation(activation_name)?);
    if clips_mean {
        found.output_clip = Some(clip_mean(options)?);
    }

    let space = &settings["action_space"];
    if space_class(space) == "Discrete" {
        read_discrete_head(&mut found, family, space, budget)?;
    } else {
        let bounds = action_bounds(space, budget)?;
        match family {
            Family::Sac => read_sac_noise(&mut found, &mut tensors)?,
            Family::OnPolicy => read_on_policy_noise(&mut found, &mut tensors, options, &bounds)?,
            _ => {}
        }
        found.bounds = Some(bounds);
    }
    tensors.retain(|name, _| !NOT_ACTING.iter().any(|prefix| name.starts_with(prefix)));
    refuse_leftovers(&tensors)?;

    let last = LastObservations::of(&settings, budget);
    found.trained_on = if family == Family::OnPolicy {
        last.on_policy_training()
    } else {
        let version = archive.read(VERSION_MEMBER, 32, budget).unwrap_or_default();
        last.off_policy_training(&String::from_utf8_lossy(&version))
    };
    found.last_inputs = last.into_inputs();
    found.has_float32_space = is_float32_in_gymnasium(&settings["observation_space"]);
    Ok(found)
}

const UNSQUASHED: &str = "`squash_output` without gSDE has no tanh, so actions that `predict` \
    would put past the bounds are clipped";

const GSDE: Sampling =
    Sampling::Impossible("it explores with gSDE, whose noise carries over from step to step");

fn read_discrete_head(
    found: &mut Found,
    family: Family,
    space: &Value,
    budget: &Budget,
) -> Result<()> {
    let (_, count) = discrete_range(space, budget)?;
    found.head = match family {
        Family::OnPolicy => Head::Logits,
        _ => Head::Values,
    };
    if family == Family::QrDqn {
        average_outputs(&mut found.weights, count, |output| output % count)?;
    }
    let outputs = found.weights.outputs();
    ensure!(
        outputs == count,
        "it has {outputs} outputs for {count} actions"
    );
    Ok(())
}

fn read_sac_noise(found: &mut Found, tensors: &mut Tensors) -> Result<()> {
    // With gSDE, this is a matrix and no layer.
    if tensors.contains_key("actor.log_std") {
        found.sampling = GSDE;
    } else {
        let log_std = take_log_std(tensors, "actor.log_std", &found.weights)?;
        found.add_noise(log_std, Squash::Tanh, USUAL_SPREAD);
    }
    Ok(())
}

fn read_on_policy_noise(
    found: &mut Found,
    tensors: &mut Tensors,
    options: &Value,
    bounds: &[Bounds],
) -> Result<()> {
    let is_squashed = is_true(&options["squash_output"]);
    // With state-dependent exploration (gSDE), there is a deviation for each hidden unit.
    if tensors
        .get("log_std")
        .is_some_and(|array| array.shape.len() == 2)
    {
        found.head = Head::Actions(if is_squashed {
            Squash::Tanh
        } else {
            Squash::Clip
        });
        found.sampling = GSDE;
        return Ok(());
    }
    let mut log_std = take_per_action(tensors, "log_std", found.weights.outputs())?;
    // The tanh belongs to gSDE's distribution. Without it, `predict` only rescales the action.
    if is_squashed {
        stretch_outputs(&mut found.weights, bounds);
        for (log_std, bounds) in log_std.iter_mut().zip(bounds) {
            *log_std += libm::logf(bounds.half_width());
        }
        found.remarks.push(UNSQUASHED.into());
    }
    let log_std = constant_log_std(&found.weights, log_std);
    found.add_noise(Some(log_std), Squash::Clip, Spread::UNLIMITED);
    Ok(())
}

fn space_class(space: &Value) -> &str {
    class_name(&space[":type:"], "").unwrap_or("missing")
}

/// The first value of a `Discrete` space, and how many it has.
fn discrete_range(space: &Value, budget: &Budget) -> Result<(i64, usize)> {
    with_pickle(space, |space| {
        let start = numbers(space, "start", budget).map_or(0.0, |start| start[0]);
        let count = numbers(space, "n", budget)?[0] as usize;
        ensure!(count > 0, "it has an empty `Discrete` space");
        Ok((start as i64, count))
    })
}

fn refuse_other_spaces(settings: &Value, budget: &Budget) -> Result<()> {
    let class = space_class(&settings["action_space"]);
    ensure!(
        ["Box", "Discrete"].contains(&class),
        "its action_space is `{class:.60}`, and only `Box` and `Discrete` can be run"
    );
    // Its network takes discrete observations one-hot, which its number of inputs shows.
    let class = space_class(&settings["observation_space"]);
    ensure!(
        ["Box", "Discrete", "MultiDiscrete", "MultiBinary"].contains(&class),
        "its observation_space is `{class:.60}`, which cannot be run"
    );
    for name in ["action_space", "observation_space"] {
        if space_class(&settings[name]) == "Discrete" {
            let (start, _) = discrete_range(&settings[name], budget)?;
            ensure!(
                start == 0,
                "its {name} starts at {start}, but Stable-Baselines3 counts from 0"
            );
        }
    }
    let extractor = &settings["policy_kwargs"]["features_extractor_class"];
    if let Some(class) = class_name(extractor, "stable_baselines3.")
        && class != "FlattenExtractor"
    {
        bail!("it has the features extractor `{class:.60}`, which cannot be run");
    }
    // Even an `MlpPolicy` rescales images and reorders their axes.
    let space = &settings["observation_space"];
    let shape = space.get("_shape").unwrap_or(&space["shape"]);
    let axes = match shape {
        Value::String(text) => text.split(',').count(),
        other => other.as_array().map_or(0, Vec::len),
    };
    ensure!(
        space["dtype"] != "uint8" || axes != 3,
        "its observations are images, which cannot be run"
    );
    Ok(())
}

fn family(policy_class: &Value) -> Result<Family> {
    let class = with_pickle(policy_class, |class| {
        let package = class.module().and_then(|module| module.split('.').next());
        Ok(match package {
            Some("stable_baselines3" | "sb3_contrib") => {
                class.class().unwrap_or_default().to_owned()
            }
            _ => {
                let module = policy_class["__module__"].as_str().unwrap_or_default();
                format!("{module} (a class of its own)")
            }
        })
    })?;
    match class.as_str() {
        "TD3Policy" => Ok(Family::Td3),
        "SACPolicy" | "TQCPolicy" => Ok(Family::Sac),
        "ActorCriticPolicy" => Ok(Family::OnPolicy),
        "DQNPolicy" => Ok(Family::Dqn),
        "QRDQNPolicy" => Ok(Family::QrDqn),
        _ => bail!(
            "its policy is `{class:.100}`, and only the `MlpPolicy` of TD3, DDPG, SAC, TQC, PPO, A2C, TRPO, DQN and QR-DQN can be run"
        ),
    }
}

fn layer_names(family: Family, clips_mean: bool, tensors: &Tensors) -> Vec<String> {
    match family {
        Family::Td3 => numbered(tensors, "actor.mu."),
        Family::Dqn => numbered(tensors, "q_net.q_net."),
        Family::QrDqn => numbered(tensors, "quantile_net.quantile_net."),
        Family::Sac => {
            let mut layers = numbered(tensors, "actor.latent_pi.");
            layers.push(if clips_mean { "actor.mu.0" } else { "actor.mu" }.into());
            layers
        }
        Family::OnPolicy => {
            let mut layers = numbered(tensors, "mlp_extractor.shared_net.");
            layers.extend(numbered(tensors, "mlp_extractor.policy_net."));
            layers.push("action_net".into());
            layers
        }
    }
}

/// For a SAC actor that has a clip, which it has only where `clip_mean` is positive.
fn clip_mean(options: &Value) -> Result<f32> {
    let limit = match options.get("clip_mean") {
        None => Some(2.0),
        // What `python_json` makes of `Infinity`.
        Some(Value::Null) => Some(f64::INFINITY),
        Some(Value::String(text)) => text.parse().ok(),
        Some(other) => other.as_f64(),
    };
    match limit {
        Some(limit) if limit > 0.0 => Ok(limit as f32),
        _ => bail!("its `clip_mean` is not a positive number"),
    }
}

fn action_bounds(space: &Value, budget: &Budget) -> Result<Vec<Bounds>> {
    with_pickle(space, |space| {
        let lows = numbers(space, "low", budget)?;
        let highs = numbers(space, "high", budget)?;
        let bounds = lows.into_iter().zip(highs).map(|(low, high)| Bounds {
            low: low as f32,
            high: high as f32,
        });
        Ok(bounds.collect())
    })
}

/// Makes the last layer map what was [−1, 1] onto the bounds.
fn stretch_outputs(weights: &mut Weights, bounds: &[Bounds]) {
    let last = weights.layers.last_mut().expect("a network has a layer");
    let inputs = last.inputs();
    let outputs = last.weight.chunks_exact_mut(inputs).zip(&mut last.bias);
    for ((row, bias), bounds) in outputs.zip(bounds) {
        for weight in row {
            *weight *= bounds.half_width();
        }
        *bias = bounds.stretch(*bias);
    }
}

/// Old versions of gym declared float32 for tasks that gave float64, so there it says nothing.
fn is_float32_in_gymnasium(space: &Value) -> bool {
    let is_gymnasium =
        class_path(&space[":type:"]).is_some_and(|path| path.starts_with("gymnasium."));
    is_gymnasium && space["dtype"] == "float32"
}
