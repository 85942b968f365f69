//! Keys and output bytes are pinned, so that no change to either goes unnoticed.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};
use trustbell::digest::Digest;
use trustbell::engine::Plan;
use trustbell::manifest::{Document, LoadOptions, Manifest};
use trustbell::stages::kinds;
use trustbell::store::{Description, Member, Store};

use crate::generated::assert_generated;
use crate::support::Project;

const EVERY_KIND: &str = "\
axes:
  algorithm: [fqe, brm, mc]
  precision: [f32, mixed]
  method: [stable_fqe, ensemble, model_based]
  piece: [1, 2]
stages:
  policy: {load_policy: {path: policy.safetensors}}
  agent: {td3: {env: Hopper-v5, steps: 120, random_steps: 100, hidden: [64, 64], batch_size: 64, eval_episodes: 1, precision: $precision}}
  data: {collect: {policy: policy, transitions: 200}}
  noisy: {collect: {policy: policy, noise: 0.3, transitions: 200, keep: 100}}
  test: {subset: {dataset: noisy, episodes: [0, 0.5], keep: 10}}
  truth: {oracle: {policy: policy, dataset: test}}
  behavior: {oracle: {policy: policy, dataset: test, noise: 0.1}}
  q: {train: {algorithm: $algorithm, policy: policy, dataset: data, steps: 10, hidden: [64, 64], batch_size: 64, snapshots: 2, precision: $precision}}
  scores: {score: {estimator: q, policy: policy, dataset: test, oracle: truth, normalizer: truth}}
  table: {correlate: {scores: scores, over: [algorithm, precision], x: bellman_mse, y: value_mae_norm}}
  better: {train: {algorithm: $method, policy: policy, dataset: data, steps: 10, hidden: [8], model_hidden: [8], batch_size: 8, snapshots: 1}}
  blind: {score: {estimator: better, policy: policy, dataset: test}}
  ranking: {select: {scores: blind, over: method}}
  parts: {decompose: {estimator: {stage: better, where: {method: ensemble}}, policy: policy, dataset: test, training: data, horizon: 20}}
  episodes: {returns: {policy: policy, episodes: 3}}
  logged: {collect: {policy: policy, noise: 0.2, transitions: 200}}
  value: {estimate: {estimator: better, policy: policy, dataset: logged, returns: episodes, over: method}}
  pieces: {collect: {policy: policy, noise: 0.2, transitions: 50, seed: $piece}}
  both: {merge: {datasets: pieces, over: piece}}
  models: {dynamics: {dataset: logged, effort: quick}}
  found: {evidence: {policy: policy, dataset: logged, dynamics: models, effort: quick}}
  answer: {verdict: {evidence: found, dataset: logged}}
  imported: {load_dataset: {path: logs.csv, actions: continuous}}
  mdp: {tabular: {mdp: {home: {stay: {reward: 1, next: home}}}}}
  page: {report: {figures: {a: {from: scores, draw: bars, x: algorithm, y: mean_q, over: precision}}, tables: {b: {from: table, value: pearson}}}}
";

/// If a digest changes while its key does not, stores hold stale results: raise the version of the code that
/// changed, and only then refresh the file.
#[test]
#[cfg_attr(
    not(target_arch = "x86_64"),
    ignore = "MuJoCo rounds differently on other architectures"
)]
fn keys_and_bytes_are_as_recorded() {
    let project = Project::new(EVERY_KIND);
    project.write(
        "logs.csv",
        "obs,action,reward,terminal,truncated\n0,1,2,0,0\n3,4,5,1,0\n",
    );
    project.run("");
    let (kinds, store) = (kinds(), Store::open(&project.path("cache")).unwrap());
    let manifest = Arc::new(
        Manifest::load(
            Document::File(&project.path("study.yaml")),
            &LoadOptions::default(),
            &kinds,
        )
        .unwrap(),
    );
    let plan = Plan::new(manifest.clone(), &store).unwrap();
    let (keys, artifacts) = plan.stored(&store).unwrap();
    let lines = plan.ids().map(|id| {
        let files = artifacts[id.0]
            .as_ref()
            .unwrap()
            .files
            .iter()
            .map(|(name, file)| format!("  {} {name}\n", file.digest.short()));
        format!(
            "{} {}\n{}",
            Digest::from(keys[id.0].unwrap()).short(),
            manifest.name_of(id),
            files.collect::<String>()
        )
    });
    assert_generated("tests/fixtures/golden.txt", &lines.collect::<String>());
}

fn description() -> Description {
    let member = Member {
        labels: [("seed".into(), json!(1))].into(),
        digest: Digest::of(b"a"),
    };
    Description {
        kind: "k".into(),
        code: [("train".into(), "1".into())].into(),
        params: [("p".into(), json!([0.5, true, {"s": "t"}]))].into(),
        files: [("path".into(), Digest::of(b"f"))].into(),
        inputs: [("in".into(), vec![member])].into(),
    }
}

#[test]
fn the_key_follows_its_documented_encoding() {
    let count = |count: u64| count.to_le_bytes().to_vec();
    let text = |text: &str| [count(text.len() as u64), text.into()].concat();
    let digest = |bytes| blake3::hash(bytes).as_bytes().to_vec();
    let header = [count(1), text("k"), count(1), text("train"), text("1")];
    let list = [
        b"l".into(),
        count(3),
        b"f".into(),
        0.5f64.to_le_bytes().into(),
        b"b\x01m".into(),
        count(1),
        text("s"),
        b"s".into(),
        text("t"),
    ];
    let files = [count(1), text("path"), digest(b"f")];
    let inputs = [
        count(1),
        text("in"),
        count(1),
        count(1),
        text("seed"),
        b"i".into(),
        1i128.to_le_bytes().into(),
        digest(b"a"),
    ];
    let bytes = [
        header.concat(),
        count(1),
        text("p"),
        list.concat(),
        files.concat(),
        inputs.concat(),
    ]
    .concat();
    assert_eq!(Digest::from(description().key()), Digest::of(&bytes));

    let mut later = description();
    later
        .params
        .insert("added_in_a_later_release".into(), Value::Null);
    assert_eq!(later.key(), description().key());
}

#[test]
fn every_change_to_a_description_changes_the_key_and_is_explained() {
    type Change = fn(&mut Description);
    let changes: [(Change, &str); 7] = [
        (|it| it.kind.push('2'), "kind: k → k2"),
        (
            |it| drop(it.code.insert("train".into(), "2".into())),
            "code of train changed",
        ),
        (
            |it| drop(it.params.insert("rate".into(), json!(3e-4))),
            "rate: none → 3e-4",
        ),
        (|it| it.files.clear(), "path: file changed"),
        (
            |it| it.inputs.get_mut("in").unwrap()[0].digest = Digest::of(b"b"),
            "in: input changed",
        ),
        (
            |it| {
                drop(
                    it.inputs.get_mut("in").unwrap()[0]
                        .labels
                        .insert("seed".into(), json!("1")),
                )
            },
            "in: input changed",
        ),
        (|it| it.inputs.clear(), "in: input removed"),
    ];
    for (change, explanation) in changes {
        let mut changed = description();
        change(&mut changed);
        assert_ne!(changed.key(), description().key());
        assert_eq!(changed.changes_since(&description()), [explanation]);
    }
}

/// Other valid values of a parameter, found from its schema, so that a parameter added later is covered too.
fn other_values(schema: &Value, current: &Value) -> Vec<Value> {
    if let Some(options) = schema["anyOf"].as_array() {
        return options
            .iter()
            .flat_map(|option| other_values(option, current))
            .collect();
    }
    let values: Vec<Value> = match (
        schema["enum"].as_array(),
        schema["type"].as_str().or(schema["type"][0].as_str()),
    ) {
        (Some(choices), _) => choices
            .iter()
            // `infinite` only spells out a horizon's default.
            .filter(|choice| !choice.is_null() && **choice != "infinite")
            .cloned()
            .collect(),
        (_, Some("null")) => Vec::new(),
        (_, Some("boolean")) => vec![json!(false)],
        (_, Some("string")) => vec![json!("seed")],
        (_, Some("integer")) => vec![json!(current.as_u64().map_or(7, |count| count + 1))],
        (_, Some("number")) => vec![json!(0.25), json!(0.250_000_000_000_000_1)],
        (_, Some("array")) if schema["items"]["enum"].is_array() => {
            vec![json!([
                schema["items"]["enum"][0],
                schema["items"]["enum"][1]
            ])]
        }
        (_, Some("array")) if schema["items"]["type"] == "integer" => {
            vec![json!([1, 2]), json!([12])]
        }
        (_, Some("array")) if schema["items"]["type"] == "number" => vec![json!([0.1, 0.2])],
        (_, Some("array")) => vec![json!(["seen", "mean_q"]), json!(["mean_q", "seen"])],
        _ => vec![json!({"highest": "seen", "fraction": 0.5})],
    };
    values
        .into_iter()
        .filter(|value| value != current)
        .collect()
}

#[test]
fn every_parameter_of_every_kind_changes_the_key() {
    let given = json!({
        "td3": {"env": "Hopper-v4"},
        "function": {"name": "rule", "version": "first"},
        "oracle": {"noise": 0.1},
        "train": {"algorithm": "fqe"},
        "correlate": {"x": "mean_q", "y": "mean_q"},
    });
    // Reports and MDPs have no simple values to vary. Their own tests edit them.
    for kind in kinds().iter().filter(|kind| {
        kind.signature.sources.is_empty() && !["report", "tabular"].contains(&kind.signature.name)
    }) {
        let settle = |values: Value| {
            (kind.parse)(values.clone())
                .unwrap_or_else(|it| panic!("{values}: {}", it.message))
                .values
        };
        let key = |values: &Value| {
            let params: BTreeMap<_, _> = serde_json::from_value(values.clone()).unwrap();
            Description {
                params,
                ..Description::default()
            }
            .key()
        };
        let base = settle(given.get(kind.signature.name).cloned().unwrap_or(json!({})));
        let mut keys = HashSet::from([key(&base)]);
        for (name, schema) in kind.schema["properties"].as_object().into_iter().flatten() {
            let values = other_values(schema, &base[name]);
            assert!(!values.is_empty(), "{name}");
            for value in values {
                let mut changed = base.clone();
                match name.as_str() {
                    // `algorithm: auto` alone has this effort, and has been counted.
                    "effort" if value == "standard" => continue,
                    "effort" if kind.signature.name == "train" => {
                        changed["algorithm"] = json!("auto")
                    }
                    "members" => changed["algorithm"] = json!("ensemble"),
                    "model_steps" | "model_hidden" | "rollout_steps" => {
                        changed["algorithm"] = json!("model_based")
                    }
                    _ => {}
                }
                changed[name] = value;
                assert!(
                    keys.insert(key(&settle(changed.clone()))),
                    "{}: {changed}",
                    kind.signature.name
                );
            }
        }
    }
}
