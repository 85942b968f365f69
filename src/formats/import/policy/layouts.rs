//! State dicts, known by the names of their tensors.

use anyhow::{Context, Result, bail, ensure};

use super::Found;
use crate::domain::{Bounds, Squash};
use crate::formats::import::torch::Tensors;
use crate::formats::tensors::TensorFile;
use crate::nn::{Activation, Weights};

/// `setting` looks up a text that is stored beside the tensors.
pub fn recognise(mut tensors: Tensors, setting: impl Fn(&str) -> Option<String>) -> Result<Found> {
    let has = |layer: &str| tensors.contains_key(&format!("{layer}.weight"));
    let found = if has("fc_mu") || has("fc_mean") {
        cleanrl(&mut tensors)?
    } else if has("last_fc") {
        d4rl(&mut tensors, setting)?
    } else if has("l1") {
        let layers = numbered(&tensors, "l");
        Found::new(
            "sfujim/TD3",
            take_layers(&mut tensors, &layers).context("is this a critic, and not an actor?")?,
        )
    } else if has("actor_mean.0") {
        bail!(
            "it is from CleanRL's PPO, which does not save the statistics that its observations are normalised with"
        )
    } else if has("action_net") || has("actor.mu") || has("actor.mu.0") {
        bail!(
            "it is the `policy.pth` of a Stable-Baselines3 model: give the whole zip, which has the architecture"
        )
    } else {
        bail!(
            "its tensors ({}) follow no layout that is known here",
            listed(tensors.keys())
        )
    };
    refuse_leftovers(tensors.keys())?;
    Ok(found)
}

fn cleanrl(tensors: &mut Tensors) -> Result<Found> {
    let is_stochastic = tensors.contains_key("fc_mean.weight");
    let layers = [
        numbered(tensors, "fc"),
        vec![if is_stochastic { "fc_mean" } else { "fc_mu" }.into()],
    ]
    .concat();
    let weights = take_layers(tensors, &layers)?;
    tensors.retain(|name, _| !name.starts_with("fc_logstd."));
    let mut take = |name: &str| {
        let values = tensors
            .remove(name)
            .with_context(|| format!("it has no `{name}`"))?
            .floats();
        ensure!(
            values.len() == weights.outputs(),
            "`{name}` has {} values for {} actions",
            values.len(),
            weights.outputs()
        );
        Ok(values)
    };
    let ranges = take("action_scale")?.into_iter().zip(take("action_bias")?);
    let bounds = Some(
        ranges
            .map(|(scale, bias)| Bounds {
                low: bias - scale,
                high: bias + scale,
            })
            .collect(),
    );
    let activation = Some(Activation::Relu);
    Ok(Found {
        activation,
        activation_is_customary: true,
        bounds,
        is_stochastic,
        ..Found::new("CleanRL", weights)
    })
}

fn d4rl(tensors: &mut Tensors, setting: impl Fn(&str) -> Option<String>) -> Result<Found> {
    let layers = [numbered(tensors, "fc"), vec!["last_fc".into()]].concat();
    let weights = take_layers(tensors, &layers)?;
    tensors.retain(|name, _| !name.starts_with("last_fc_log_std."));
    let nonlinearity = setting("nonlinearity");
    let output = match setting("output_distribution").as_deref() {
        None | Some("tanh_gaussian") => Squash::Tanh,
        Some("gaussian") => Squash::Clip,
        Some(other) => {
            bail!("its `output_distribution` is `{other:.60}`, not `tanh_gaussian` or `gaussian`")
        }
    };
    Ok(Found {
        activation: Some(activation(nonlinearity.as_deref().unwrap_or("relu"))?),
        activation_is_customary: nonlinearity.is_none(),
        output,
        bounds: Some(vec![
            Bounds {
                low: -1.0,
                high: 1.0
            };
            weights.outputs()
        ]),
        is_stochastic: true,
        ..Found::new("D4RL", weights)
    })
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
    let number = |name: &String| {
        name.strip_prefix(prefix)?
            .strip_suffix(".weight")?
            .parse::<u32>()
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
    for name in layers
        .iter()
        .flat_map(|layer| [format!("{layer}.weight"), format!("{layer}.bias")])
    {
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
    file.named_layers(layers)
}

/// A tensor that goes unused would have made the policy act differently.
pub fn refuse_leftovers<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    match listed(names) {
        none if none.is_empty() => Ok(()),
        names => bail!("it has layers that cannot be run: {names}"),
    }
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    names
        .take(8)
        .map(|name| format!("`{name:.80}`"))
        .collect::<Vec<_>>()
        .join(", ")
}
