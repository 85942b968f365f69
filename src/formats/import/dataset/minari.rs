//! Minari's `metadata.json`.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::labels::Vocabulary;
use super::spaces::{Space, vocabulary_of};
use crate::formats::import::python_json;

/// They change only what is drawn.
const DRAWING_OPTIONS: [&str; 7] = [
    "render_mode",
    "width",
    "height",
    "camera_id",
    "camera_name",
    "default_camera_config",
    "max_geom",
];
/// They only watch.
const PASSIVE_WRAPPERS: [&str; 5] = [
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
    "PassiveEnvChecker",
];

#[derive(Default)]
pub struct Metadata {
    pub episodes: Option<u64>,
    pub steps: Option<u64>,
    /// The task, if it was made with no option or wrapper.
    pub env: Option<String>,
    /// The task with those of its options and wrappers that may change its steps, if it has any.
    pub altered_task: Option<String>,
    pub obs_space: Space,
    pub action_space: Space,
    /// What its spaces say, if it has them.
    pub vocabulary: Option<Vocabulary>,
}

impl Metadata {
    pub fn read(path: &Path) -> Result<Self> {
        let json = python_json(&fs_err::read_to_string(path)?)
            .context("its `metadata.json` is not JSON")?;
        // These entries are JSON within a string.
        let inner = |key: &str| {
            json[key]
                .as_str()
                .and_then(|text| python_json(text).ok())
                .unwrap_or_default()
        };
        let space = |key: &str| match inner(key) {
            Value::Null => Ok(None),
            json => Space::parse(&json)
                .map(Some)
                .with_context(|| format!("cannot read its {key}")),
        };
        let spaces = space("observation_space")?.zip(space("action_space")?);
        let vocabulary = spaces
            .as_ref()
            .map(|(obs, action)| vocabulary_of(obs, action));
        let (obs_space, action_space) = spaces.unwrap_or_default();
        let spec = inner("env_spec");
        let id = spec["id"].as_str();
        let mut options: Vec<_> = spec["kwargs"].as_object().into_iter().flatten().collect();
        options.retain(|(name, _)| *name != "render_mode");
        let wrappers = spec["additional_wrappers"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        let is_plain = options.is_empty() && wrappers.is_empty();

        let mut changes = Vec::new();
        for (name, value) in options {
            if !DRAWING_OPTIONS.contains(&name.as_str()) {
                changes.push(format!("{name:.60}={:.60}", value.to_string()));
            }
        }
        let wrapper_names = wrappers
            .iter()
            .map(|wrapper| wrapper["name"].as_str().unwrap_or("a wrapper"));
        for name in wrapper_names.filter(|name| !PASSIVE_WRAPPERS.contains(name)) {
            changes.push(format!("{name:.60}"));
        }
        let altered_task = format!("{:.60} with {}", id.unwrap_or("a task"), changes.join(", "));
        Ok(Self {
            episodes: json.get("total_episodes").and_then(Value::as_u64),
            steps: json.get("total_steps").and_then(Value::as_u64),
            env: id.filter(|_| is_plain).map(String::from),
            altered_task: (!changes.is_empty()).then_some(altered_task),
            obs_space,
            action_space,
            vocabulary: vocabulary.transpose()?,
        })
    }
}
