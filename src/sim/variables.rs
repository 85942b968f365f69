//! What the names in a declared task's formulas stand for.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use mujoco_rs::wrappers::mj_model::MjtObjBase;

use super::expression::{Expression, Scope};
use super::physics::Data;
use crate::spelling::suggest;

/// A model may have many thousands of names, and a misspelling is compared with each.
const MOST_NAMES_COMPARED: usize = 1000;

pub type Formula = Expression<Variable>;

type Field = fn(&Data) -> &[f64];

pub enum Variable {
    Part(Field, Range<usize>),
    /// Some of the values that were remembered before the step.
    Previous(Range<usize>),
    Time,
    Constant(f64),
}

impl Formula {
    pub fn value(&self, data: &Data, previous: &[f64]) -> Vec<f64> {
        self.evaluate(&|variable| match variable {
            Variable::Part(field, range) => field(data)[range.clone()].to_vec(),
            Variable::Previous(range) => previous[range.clone()].to_vec(),
            Variable::Time => vec![data.time()],
            Variable::Constant(constant) => vec![*constant],
        })
    }
}

pub fn total_width(formulas: &[Formula]) -> usize {
    formulas.iter().map(|formula| formula.width).sum()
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

const OTHER_NAMES: [&str; 9] = [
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

pub struct Names<'a> {
    pub data: &'a Data,
    pub seconds_per_action: f64,
    /// The arguments of `previous` so far, inner ones first.
    pub remembered: Vec<Formula>,
}

impl Names<'_> {
    fn id(&self, object: MjtObjBase, noun: &str, name: &str) -> Result<usize> {
        let mujoco = self.data.model();
        mujoco.name_to_id(object, name).with_context(|| {
            let known = (0..MOST_NAMES_COMPARED)
                .filter_map(|id| mujoco.id_to_name(object, id))
                .filter(|known| !known.is_empty());
            format!("the model has no {noun} `{name}`; {}", suggest(name, known))
        })
    }

    /// `qpos.JOINT`, `body.NAME` and the like.
    fn part(&self, owner: &str, name: &str) -> Result<(Field, Range<usize>)> {
        let data = self.data;
        let mujoco = data.model();
        let joint = || self.id(MjtObjBase::mjOBJ_JOINT, "joint", name);
        let body = || self.id(MjtObjBase::mjOBJ_BODY, "body", name);
        let site = || self.id(MjtObjBase::mjOBJ_SITE, "site", name);
        let sensor = || self.id(MjtObjBase::mjOBJ_SENSOR, "sensor", name);
        Ok(match owner {
            "qpos" => (
                |data| data.qpos(),
                addressed(mujoco.jnt_qposadr(), joint()?, data.qpos().len()),
            ),
            "qvel" => (
                |data| data.qvel(),
                addressed(mujoco.jnt_dofadr(), joint()?, data.qvel().len()),
            ),
            "sensor" => (
                |data| data.sensordata(),
                addressed(mujoco.sensor_adr(), sensor()?, data.sensordata().len()),
            ),
            "body" => (|data| data.xpos().as_flattened(), row(body()?, 3)),
            "quat" => (|data| data.xquat().as_flattened(), row(body()?, 4)),
            "site" => (|data| data.site_xpos().as_flattened(), row(site()?, 3)),
            _ => bail!(
                "`{owner}` has no parts; {}",
                suggest(owner, ["qpos", "qvel", "body", "quat", "site", "sensor"])
            ),
        })
    }

    fn whole_field(&self, name: &str) -> Result<(Field, Range<usize>)> {
        let Some(&(_, field)) = WHOLE_FIELDS.iter().find(|(known, _)| *known == name) else {
            let known = WHOLE_FIELDS
                .iter()
                .map(|(known, _)| *known)
                .chain(OTHER_NAMES);
            bail!("there is no `{name}`; {}", suggest(name, known));
        };
        Ok((field, 0..field(self.data).len()))
    }
}

/// An object's values reach from its address to the next object's, or to the end of the field.
fn addressed(addresses: &[i32], id: usize, field_length: usize) -> Range<usize> {
    let end = addresses
        .get(id + 1)
        .map_or(field_length, |&next| next as usize);
    addresses[id] as usize..end
}

fn row(id: usize, width: usize) -> Range<usize> {
    id * width..(id + 1) * width
}

impl Scope for Names<'_> {
    type Variable = Variable;

    fn variable(&mut self, name: &str) -> Result<(Variable, usize)> {
        let (field, range) = match name {
            "time" => return Ok((Variable::Time, 1)),
            "dt" => return Ok((Variable::Constant(self.seconds_per_action), 1)),
            "pi" => return Ok((Variable::Constant(std::f64::consts::PI), 1)),
            _ => match name.split_once('.') {
                Some((owner, part)) => self.part(owner, part)?,
                None => self.whole_field(name)?,
            },
        };
        let width = range.len();
        Ok((Variable::Part(field, range), width))
    }

    fn previous(&mut self, inner: Formula) -> Result<Variable> {
        let start = total_width(&self.remembered);
        let range = start..start + inner.width;
        self.remembered.push(inner);
        Ok(Variable::Previous(range))
    }
}
