//! State dicts, known by the names of their tensors.

use anyhow::{Context, Result, bail, ensure};

use super::found::Found;
use crate::domain::{Bounds, Head, Spread, Squash};
use crate::formats::import::torch::Tensors;
use crate::formats::tensors::TensorFile;
use crate::nn::{Activation, Layer, Weights};

/// The texts that D4RL stores beside the tensors.
#[derive(Default)]
pub struct D4rlSettings {
    pub nonlinearity: Option<String>,
    pub output_distribution: Option<String>,
}

pub fn recognise(tensors: Tensors) -> Result<Found> {
    recognise_with(tensors, &D4rlSettings::default())
}

pub fn recognise_with(mut tensors: Tensors, settings: &D4rlSettings) -> Result<Found> {
    let has = |layer: &str| tensors.contains_key(&format!("{layer}.weight"));
    let found = if has("fc_mu") || has("fc_mean") {
        cleanrl(&mut tensors)?
    } else if has("last_fc") {
        d4rl(&mut tensors, settings)?
    } else if has("l1") {
        sfujim(&mut tensors)?
    } else if has("network.0") && !tensors.contains_key("atoms") {
        cleanrl_discrete(&mut tensors, "network.", Activation::Relu, Head::Values)?
    } else if has("actor.0") && has("critic.0") {
        tensors.retain(|name, _| !name.starts_with("critic."));
        cleanrl_discrete(&mut tensors, "actor.", Activation::Tanh, Head::Logits)?
    } else if has("actor_mean.0") {
        bail!(
            "it is from CleanRL's PPO, which does not save the statistics that its observations are normalised with"
        )
    } else if has("action_net") || has("actor.mu") || has("actor.mu.0") || has("q_net.q_net.0") {
        bail!(
            "it is the `policy.pth` of a Stable-Baselines3 model: give the whole zip, which has the architecture"
        )
    } else {
        bail!(
            "its tensors ({}) follow no layout that is known here",
            listed(tensors.keys())
        )
    };
    refuse_leftovers(&tensors)?;
    Ok(found)
}

fn sfujim(tensors: &mut Tensors) -> Result<Found> {
    let layers = numbered(tensors, "l");
    let weights = take_layers(tensors, &layers).context("is this a critic, and not an actor?")?;
    Ok(Found::new(Some("sfujim/TD3"), weights))
}

fn cleanrl(tensors: &mut Tensors) -> Result<Found> {
    let is_stochastic = tensors.contains_key("fc_mean.weight");
    let mut layers = numbered(tensors, "fc");
    layers.push(if is_stochastic { "fc_mean" } else { "fc_mu" }.into());
    let weights = take_layers(tensors, &layers)?;
    let log_std = take_log_std(tensors, "fc_logstd", &weights)?;

    let scales = take_per_action(tensors, "action_scale", weights.outputs())?;
    let centres = take_per_action(tensors, "action_bias", weights.outputs())?;
    let bounds = scales.iter().zip(centres).map(|(scale, centre)| Bounds {
        low: centre - scale,
        high: centre + scale,
    });
    let mut found = Found {
        activation: Some(Activation::Relu),
        activation_is_customary: true,
        bounds: Some(bounds.collect()),
        ..Found::new(Some("CleanRL"), weights)
    };
    if is_stochastic {
        found.add_noise(
            log_std,
            Squash::Tanh,
            Spread::between(-5.0, 2.0, Squash::Tanh),
        );
    }
    Ok(found)
}

/// The network of its DQN, or the actor of its PPO.
fn cleanrl_discrete(
    tensors: &mut Tensors,
    prefix: &str,
    activation: Activation,
    head: Head,
) -> Result<Found> {
    let layers = numbered(tensors, prefix);
    Ok(Found {
        activation: Some(activation),
        activation_is_customary: true,
        head,
        ..Found::new(Some("CleanRL"), take_layers(tensors, &layers)?)
    })
}

fn d4rl(tensors: &mut Tensors, settings: &D4rlSettings) -> Result<Found> {
    let mut layers = numbered(tensors, "fc");
    layers.push("last_fc".into());
    let weights = take_layers(tensors, &layers)?;
    let log_std = take_log_std(tensors, "last_fc_log_std", &weights)?;
    // D4RL's files for the Adroit tasks hold a copy of the last layer there.
    let log_std = log_std.filter(|layer| Some(layer) != weights.layers.last());

    let output = match settings.output_distribution.as_deref() {
        None | Some("tanh_gaussian") => Squash::Tanh,
        Some("gaussian") => Squash::Clip,
        Some(other) => {
            bail!("its `output_distribution` is `{other:.60}`, not `tanh_gaussian` or `gaussian`")
        }
    };
    let mut found = Found {
        activation: Some(activation(
            settings.nonlinearity.as_deref().unwrap_or("relu"),
        )?),
        activation_is_customary: settings.nonlinearity.is_none(),
        bounds: Some(vec![Bounds::UNIT; weights.outputs()]),
        ..Found::new(Some("D4RL"), weights)
    };
    found.add_noise(log_std, output, USUAL_SPREAD);
    Ok(found)
}

/// The limits of SAC's log deviations in rlkit, Stable-Baselines3 and d3rlpy.
pub const USUAL_SPREAD: Spread = Spread::between(-20.0, 2.0, Squash::Clip);

/// The layer beside the last of `weights`, if the file has it.
pub fn take_log_std(tensors: &mut Tensors, name: &str, weights: &Weights) -> Result<Option<Layer>> {
    if !tensors.contains_key(&format!("{name}.weight")) {
        return Ok(None);
    }
    let layer = take_layers(tensors, &[name.into()])?.layers.remove(0);
    let last = &weights.layers[weights.layers.len() - 1];
    ensure!(
        (layer.inputs(), layer.outputs()) == (last.inputs(), last.outputs()),
        "`{name}` has another shape than the layer of its means"
    );
    Ok(Some(layer))
}

/// Makes each output the mean of those that `action_of` gives the same action, such as its quantiles.
pub fn average_outputs(
    weights: &mut Weights,
    actions: usize,
    action_of: impl Fn(usize) -> usize,
) -> Result<()> {
    let last = weights.layers.last_mut().expect("a network has a layer");
    ensure!(
        last.outputs().is_multiple_of(actions),
        "it has {} outputs for {actions} actions",
        last.outputs()
    );
    let inputs = last.inputs();
    let count = (last.outputs() / actions) as f64;
    let mut weight = vec![0.0; actions * inputs];
    let mut bias = vec![0.0; actions];
    for (output, row) in last.weight.chunks_exact(inputs).enumerate() {
        let action = action_of(output);
        bias[action] += f64::from(last.bias[output]);
        for (sum, &value) in weight[action * inputs..].iter_mut().zip(row) {
            *sum += f64::from(value);
        }
    }
    let means = |sums: Vec<f64>| sums.iter().map(|sum| (sum / count) as f32).collect();
    last.weight = means(weight);
    last.bias = means(bias);
    Ok(())
}

pub fn activation(name: &str) -> Result<Activation> {
    match name.to_lowercase().as_str() {
        "relu" => Ok(Activation::Relu),
        "tanh" => Ok(Activation::Tanh),
        _ => bail!("its activation is `{name:.60}`, and only ReLU and tanh can be run"),
    }
}

/// The layers that are named `prefix` and a number, in order.
pub fn numbered(tensors: &Tensors, prefix: &str) -> Vec<String> {
    let number = |name: &String| -> Option<u32> {
        name.strip_prefix(prefix)?
            .strip_suffix(".weight")?
            .parse()
            .ok()
    };
    let mut numbers: Vec<_> = tensors.keys().filter_map(number).collect();
    numbers.sort_unstable();
    numbers
        .iter()
        .map(|number| format!("{prefix}{number}"))
        .collect()
}

pub fn take_layers(tensors: &mut Tensors, layers: &[String]) -> Result<Weights> {
    let mut file = TensorFile::default();
    for layer in layers {
        for name in [format!("{layer}.weight"), format!("{layer}.bias")] {
            let array = tensors
                .remove(&name)
                .with_context(|| format!("it has no `{name}`"))?;
            let values = array.floats();
            ensure!(
                values.iter().all(|value| value.is_finite()),
                "`{name}` holds NaN or infinity"
            );
            file.put(&name, &array.shape, &values);
        }
    }
    file.named_layers(layers)
}

pub fn take_per_action(tensors: &mut Tensors, name: &str, actions: usize) -> Result<Vec<f32>> {
    let array = tensors
        .remove(name)
        .with_context(|| format!("it has no `{name}`"))?;
    ensure!(
        array.values.len() == actions,
        "`{name}` has {} values for {actions} actions",
        array.values.len()
    );
    ensure!(
        array.values.iter().all(|value| value.is_finite()),
        "`{name}` holds NaN or infinity"
    );
    Ok(array.floats())
}

/// A tensor that goes unused would have made the policy act differently.
pub fn refuse_leftovers(tensors: &Tensors) -> Result<()> {
    ensure!(
        tensors.is_empty(),
        "it has layers that cannot be run: {}",
        listed(tensors.keys())
    );
    Ok(())
}

/// The first few names, for a message.
pub fn listed(names: impl Iterator<Item = impl AsRef<str>>) -> String {
    let quoted: Vec<_> = names
        .take(8)
        .map(|name| format!("`{:.80}`", name.as_ref()))
        .collect();
    quoted.join(", ")
}
