//! A user's own task: an MJCF model, with formulas for its observation, reward and termination.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use mujoco_rs::wrappers::mj_model::{MjModel, MjtObjBase};
use serde::{Deserialize, Serialize};

use super::expression::{Expression, Scope};
use super::model::{Data, Model, Rules};
use super::simulator::Outcome;
use crate::random::Stream;
use crate::spelling::suggest;

#[derive(Clone, Serialize, Deserialize)]
pub struct Declaration {
    pub observation: Vec<String>,
    pub reward: String,
    pub terminal: Option<String>,
    pub frame_skip: usize,
    pub time_limit: usize,
    pub reset_noise: f64,
}

pub(super) struct Declared {
    observation: Vec<Expression<Variable>>,
    reward: Expression<Variable>,
    terminal: Option<Expression<Variable>>,
    /// The arguments of `previous`, inner ones first.
    remembered: Vec<Expression<Variable>>,
    reset_noise: f64,
}

type Field = fn(&Data) -> &[f64];

enum Variable {
    Part(Field, Range<usize>),
    Carried(Range<usize>),
    Time,
    Constant(f64),
}

const WHOLE_FIELDS: [(&str, Field); 8] = [
    ("qpos", |data| data.qpos()),
    ("qvel", |data| data.qvel()),
    ("action", |data| data.ctrl()),
    ("act", |data| data.act()),
    ("sensordata", |data| data.sensordata()),
    ("qfrc_actuator", |data| data.qfrc_actuator()),
    ("qfrc_constraint", |data| data.qfrc_constraint()),
    ("cfrc_ext", |data| data.cfrc_ext().as_flattened()),
];

struct Names<'a> {
    data: &'a Data,
    seconds: f64,
    remembered: Vec<Expression<Variable>>,
}

impl Names<'_> {
    /// `qpos.JOINT`, `body.NAME` and the like.
    fn part(&self, sort: &str, name: &str) -> Result<(Field, Range<usize>)> {
        let model = self.data.model();
        let find = |object: MjtObjBase, what: &str| {
            let known = (0..)
                .map_while(|id| (id < 1000).then(|| model.id_to_name(object, id)))
                .flatten();
            let help = || suggest(name, known.filter(|name| !name.is_empty()));
            model
                .name_to_id(object, name)
                .with_context(|| format!("the model has no {what} `{name}`; {}", help()))
        };
        let span = |starts: &[i32], id: usize, end: usize| {
            starts[id] as usize..starts.get(id + 1).map_or(end, |&it| it as usize)
        };
        let fixed = |id: usize, width: usize| id * width..(id + 1) * width;
        let (joint, body) = (
            || find(MjtObjBase::mjOBJ_JOINT, "joint"),
            || find(MjtObjBase::mjOBJ_BODY, "body"),
        );
        Ok(match sort {
            "qpos" => (
                |data| data.qpos(),
                span(model.jnt_qposadr(), joint()?, self.data.qpos().len()),
            ),
            "qvel" => (
                |data| data.qvel(),
                span(model.jnt_dofadr(), joint()?, self.data.qvel().len()),
            ),
            "body" => (|data| data.xpos().as_flattened(), fixed(body()?, 3)),
            "quat" => (|data| data.xquat().as_flattened(), fixed(body()?, 4)),
            "site" => (
                |data| data.site_xpos().as_flattened(),
                fixed(find(MjtObjBase::mjOBJ_SITE, "site")?, 3),
            ),
            "sensor" => {
                let id = find(MjtObjBase::mjOBJ_SENSOR, "sensor")?;
                (
                    |data| data.sensordata(),
                    span(model.sensor_adr(), id, self.data.sensordata().len()),
                )
            }
            _ => bail!(
                "`{sort}` has no parts; {}",
                suggest(sort, ["qpos", "qvel", "body", "quat", "site", "sensor"])
            ),
        })
    }
}

impl Scope for Names<'_> {
    type Variable = Variable;

    fn variable(&mut self, name: &str) -> Result<(Variable, usize)> {
        let (field, range) = match (
            name,
            name.split_once('.'),
            WHOLE_FIELDS.iter().find(|(own, _)| *own == name),
        ) {
            ("time", ..) => return Ok((Variable::Time, 1)),
            ("dt", ..) => return Ok((Variable::Constant(self.seconds), 1)),
            ("pi", ..) => return Ok((Variable::Constant(std::f64::consts::PI), 1)),
            (_, Some((sort, part)), _) => self.part(sort, part)?,
            (_, _, Some((_, field))) => (*field, 0..field(self.data).len()),
            _ => {
                let others = [
                    "time",
                    "dt",
                    "pi",
                    "qpos.JOINT",
                    "qvel.JOINT",
                    "body.NAME",
                    "quat.NAME",
                    "site.NAME",
                    "sensor.NAME",
                ];
                bail!(
                    "there is no `{name}`; {}",
                    suggest(name, WHOLE_FIELDS.iter().map(|(own, _)| *own).chain(others))
                )
            }
        };
        Ok((Variable::Part(field, range.clone()), range.len()))
    }

    fn previous(&mut self, inner: Expression<Variable>) -> Result<Variable> {
        let start =
            1 + self.data.act().len() + self.remembered.iter().map(|it| it.width).sum::<usize>();
        let range = start..start + inner.width;
        self.remembered.push(inner);
        Ok(Variable::Carried(range))
    }
}

impl Declaration {
    /// An error comes with the key that it is about.
    pub fn model(
        &self,
        name: &str,
        mujoco: MjModel,
    ) -> Result<Model, (&'static str, anyhow::Error)> {
        check(&mujoco).map_err(|error| ("path", error))?;
        let mujoco = Arc::new(mujoco);
        let (data, seconds) = (
            Data::new(mujoco.clone()),
            mujoco.opt().timestep * self.frame_skip as f64,
        );
        let mut names = Names {
            data: &data,
            seconds,
            remembered: Vec::new(),
        };
        let mut parse = |key: &'static str, text: &str| {
            let formula = Expression::parse(text, &mut names).and_then(|formula| {
                let width = formula.width;
                ensure!(
                    key == "observation" || width == 1,
                    "`{text}` gives {width} values: reduce them with `sum` or `any`"
                );
                Ok(formula)
            });
            formula.map_err(|error| (key, error))
        };
        let observation: Vec<_> = self
            .observation
            .iter()
            .map(|text| parse("observation", text))
            .collect::<Result<_, _>>()?;
        let reward = parse("reward", &self.reward)?;
        let terminal = self
            .terminal
            .as_ref()
            .map(|text| parse("terminal", text))
            .transpose()?;
        let obs_width = observation.iter().map(|part| part.width).sum();
        let declared = Declared {
            observation,
            reward,
            terminal,
            remembered: names.remembered,
            reset_noise: self.reset_noise,
        };
        Ok(Model::new(
            name.into(),
            Rules::Declared(Arc::new(declared)),
            mujoco,
            obs_width,
            self.frame_skip,
            self.time_limit,
        ))
    }
}

fn check(model: &MjModel) -> Result<()> {
    ensure!(
        model.nu() > 0 && model.nv() > 0,
        "the model needs a joint and an actuator"
    );
    ensure!(
        model.nplugin() == 0 && model.nhistory() == 0,
        "the model has plugins or delays, whose state cannot be saved with a transition"
    );
    match model
        .actuator_ctrlrange()
        .iter()
        .position(|[low, high]| low >= high)
    {
        Some(index) => bail!(
            "its actuator number {index} has no `ctrlrange`, which the action's bounds come from"
        ),
        None => Ok(()),
    }
}

fn value(formula: &Expression<Variable>, data: &Data, carried: &[f64]) -> Vec<f64> {
    formula.evaluate(&|variable| match variable {
        Variable::Part(field, range) => field(data)[range.clone()].to_vec(),
        Variable::Carried(range) => carried[range.clone()].to_vec(),
        Variable::Time => vec![data.time()],
        Variable::Constant(constant) => vec![*constant],
    })
}

impl Declared {
    pub fn perturb(&self, data: &mut Data, stream: &mut Stream) {
        let mut shift =
            |value: &mut f64| *value += stream.between(-self.reset_noise, self.reset_noise);
        data.qpos_mut().iter_mut().for_each(&mut shift);
        data.qvel_mut().iter_mut().for_each(&mut shift);
    }

    pub fn carried_width(&self, model: &MjModel) -> usize {
        1 + model.na() as usize + self.remembered.iter().map(|it| it.width).sum::<usize>()
    }

    /// The time, the actuators' activations, and what `previous` will need. At the start, nothing came `before`.
    pub fn carried(&self, data: &Data, before: Option<&[f64]>) -> Vec<f64> {
        let mut carried = [&[data.time()], data.act()].concat();
        for formula in &self.remembered {
            carried.extend(value(formula, data, before.unwrap_or(&carried)));
        }
        carried
    }

    pub fn restore(&self, data: &mut Data, carried: &[f64]) {
        let activations = data.act().len();
        data.set_time(carried[0]);
        data.act_mut().copy_from_slice(&carried[1..][..activations]);
    }

    pub fn observe(&self, data: &Data, before: &[f64], into: &mut Vec<f64>) {
        into.clear();
        into.extend(
            self.observation
                .iter()
                .flat_map(|part| value(part, data, before)),
        );
    }

    pub fn outcome(&self, data: &Data, before: &[f64]) -> Outcome {
        let terminal = self
            .terminal
            .as_ref()
            .map_or(0.0, |formula| value(formula, data, before)[0]);
        // The simulator refuses a reward that is not finite.
        let reward = if terminal.is_nan() {
            terminal
        } else {
            value(&self.reward, data, before)[0]
        };
        Outcome {
            reward,
            terminal: terminal != 0.0,
        }
    }
}
