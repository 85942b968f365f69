//! Stable-Baselines3's zip files, and its `VecNormalize`.

use std::io::Cursor;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::Found;
use super::layouts::{activation, numbered, refuse_leftovers, take_layers};
use crate::domain::{Bounds, Normalization, Squash};
use crate::formats::import::archive::Archive;
use crate::formats::import::array::Budget;
use crate::formats::import::pickle::{Object, Pickle};
use crate::formats::import::{python_json, torch};

/// A setting that JSON cannot hold comes as a pickle, with its fields beside it as text.
fn with_pickle<T>(setting: &Value, read: impl FnOnce(Object) -> Result<T>) -> Result<T> {
    let bytes = BASE64_STANDARD.decode(
        setting[":serialized:"]
            .as_str()
            .context("its `data` lacks a setting")?,
    )?;
    read(Pickle::parse(&mut &bytes[..])?.root())
}

/// `ReLU` of `<class 'torch.nn.modules.activation.ReLU'>`.
fn class_name(setting: &Value) -> Option<&str> {
    let text = setting.as_str()?;
    text.split_once("'>")
        .map_or(Some(text), |(class, _)| class.rsplit('.').next())
}

/// Older versions wrote every field as text.
fn is_true(setting: &Value) -> bool {
    *setting == true || setting == "True"
}

pub fn read(archive: &mut Archive<Cursor<&[u8]>>, budget: &Budget) -> Result<Found> {
    let data = python_json(&String::from_utf8_lossy(&archive.read(
        "data",
        16 << 20,
        budget,
    )?))
    .context("its `data` is not JSON")?;
    for space in ["observation_space", "action_space"] {
        let class = class_name(&data[space][":type:"]).unwrap_or("missing");
        ensure!(
            class == "Box",
            "its {space} is `{class:.60}`, and only `Box` can be run"
        );
    }
    let options = &data["policy_kwargs"];
    if let Some(class) = class_name(&options["features_extractor_class"])
        .filter(|&class| class != "FlattenExtractor")
    {
        bail!("it has the features extractor `{class:.60}`, which cannot be run");
    }
    let class = with_pickle(&data["policy_class"], |class| {
        let own_module = class.module().is_some_and(|it| {
            it.starts_with("stable_baselines3.") || it.starts_with("sb3_contrib.")
        });
        let name = if own_module {
            class.class()
        } else {
            data["policy_class"]["__module__"].as_str()
        };
        Ok(format!(
            "{}{}",
            name.unwrap_or_default(),
            if own_module {
                ""
            } else {
                " (a class of its own)"
            }
        ))
    })?;
    let saved = archive.read("policy.pth", usize::MAX, budget)?;
    let mut tensors = if torch::is_old_form(&saved) {
        torch::read_old_form(&saved, budget)?
    } else {
        torch::read_zip(&saved, budget)?
    };

    let is_on_policy = class == "ActorCriticPolicy";
    let layers = match class.as_str() {
        "TD3Policy" => vec![numbered(&tensors, "actor.mu.")],
        // With state-dependent exploration, the mean goes through a clip, and so is the first of a sequence.
        "SACPolicy" | "TQCPolicy" if tensors.contains_key("actor.mu.0.weight") => {
            vec![
                numbered(&tensors, "actor.latent_pi."),
                vec!["actor.mu.0".into()],
            ]
        }
        "SACPolicy" | "TQCPolicy" => vec![
            numbered(&tensors, "actor.latent_pi."),
            vec!["actor.mu".into()],
        ],
        "ActorCriticPolicy" => vec![
            numbered(&tensors, "mlp_extractor.shared_net."),
            numbered(&tensors, "mlp_extractor.policy_net."),
            vec!["action_net".into()],
        ],
        _ => bail!(
            "its policy is `{class:.100}`, and only the `MlpPolicy` of TD3, DDPG, SAC, TQC, PPO, A2C and TRPO can be run"
        ),
    };
    let (layers, is_stochastic) = (layers.concat(), class != "TD3Policy");
    let clip_mean = options["clip_mean"]
        .as_f64()
        .or_else(|| options["clip_mean"].as_str()?.parse().ok())
        .unwrap_or(2.0);
    let output_clip = (is_stochastic && layers.last().is_some_and(|last| last == "actor.mu.0"))
        .then_some(clip_mean as f32);
    let weights = take_layers(&mut tensors, &layers)?;
    let plays_no_part = [
        "critic",
        "actor_target.",
        "actor.log_std",
        "log_std",
        "value_net.",
        "mlp_extractor.value_net.",
    ];
    refuse_leftovers(
        tensors
            .keys()
            .filter(|name| !plays_no_part.iter().any(|prefix| name.starts_with(prefix))),
    )?;

    let bounds = with_pickle(&data["action_space"], |space| {
        let [low, high] = ["low", "high"].map(|end| floats(space, end, budget));
        Ok(low?
            .into_iter()
            .zip(high?)
            .map(|(low, high)| Bounds {
                low: low as f32,
                high: high as f32,
            })
            .collect())
    })?;
    Ok(Found {
        activation: Some(activation(
            class_name(&options["activation_fn"]).unwrap_or(if is_on_policy {
                "tanh"
            } else {
                "relu"
            }),
        )?),
        output: if is_on_policy && !is_true(&options["squash_output"]) {
            Squash::Clip
        } else {
            Squash::Tanh
        },
        output_clip,
        bounds: Some(bounds),
        is_stochastic,
        // The off-policy algorithms fill this in whether they normalise or not.
        lacks_normalization: is_on_policy && !data["_last_original_obs"].is_null(),
        ..Found::new("Stable-Baselines3", weights)
    })
}

fn floats(owner: Object, name: &str, budget: &Budget) -> Result<Vec<f64>> {
    let array = owner
        .get(name)
        .map(|value| value.array(budget))
        .transpose()?
        .flatten();
    Ok(array
        .filter(|array| !array.values.is_empty())
        .with_context(|| format!("it has no `{name}`"))?
        .values)
}

pub fn normalization(root: Object, budget: &Budget) -> Result<Option<Normalization>> {
    ensure!(
        root.class() == Some("VecNormalize"),
        "it is not a pickled `VecNormalize`"
    );
    if floats(root, "norm_obs", budget)?[0] == 0.0 {
        return Ok(None);
    }
    let (statistics, epsilon) = (
        root.get("obs_rms").context("it has no `obs_rms`")?,
        floats(root, "epsilon", budget)?[0],
    );
    let mean = floats(statistics, "mean", budget)?;
    let std: Vec<_> = floats(statistics, "var", budget)?
        .iter()
        .map(|variance| (variance + epsilon).sqrt())
        .collect();
    let clip = floats(root, "clip_obs", budget)?[0] as f32;
    let is_sound = mean.len() == std.len()
        && mean.iter().chain(&std).all(|it| it.is_finite())
        && std.iter().all(|&it| it > 0.0);
    ensure!(
        is_sound && clip > 0.0,
        "its statistics are not finite and positive"
    );
    Ok(Some(Normalization {
        mean,
        std,
        clip: clip.is_finite().then_some(clip),
    }))
}
