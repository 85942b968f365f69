//! Which instances a command asks for.

use crate::kind::Gathers;
use crate::manifest::{Error, InstanceId, Manifest};

pub struct Selection {
    /// The instances asked for.
    targets: Vec<bool>,
    /// The targets, and all that they need.
    wanted: Vec<bool>,
    /// Groups that were left out, since the filters cover only some of their members.
    pub incomplete_groups: usize,
}

/// How an instance stands to the `--where` filters.
#[derive(Clone, Copy, Default)]
struct Standing {
    /// It, or something that it gathers, has a filtered axis.
    concerned: bool,
    /// It has a value that a filter rules out.
    mismatched: bool,
    /// It needs a group with a member that is ruled out.
    incomplete: bool,
}

impl Selection {
    /// No stages means all of them. `filters` are the names and values of `--where`.
    pub fn new(
        manifest: &Manifest,
        stages: &[String],
        filters: &[(String, String)],
    ) -> Result<Self, Error> {
        let filter = manifest.filter(filters)?;
        let judge = |point| {
            let verdict = filter.judge(point);
            Standing {
                concerned: verdict.is_some(),
                mismatched: verdict == Some(false),
                incomplete: false,
            }
        };
        let mut standings: Vec<Standing> = Vec::new();
        for instance in &manifest.instances {
            let mut standing = judge(&instance.point);
            for link in &instance.inputs {
                let (input, gathers) = (
                    standings[link.instance.0],
                    link.role.gathers != Gathers::Nothing,
                );
                standing.concerned |= gathers && input.concerned;
                standing.incomplete |= input.incomplete || gathers && input.mismatched;
            }
            standings.push(standing);
        }

        let named = stages
            .iter()
            .map(|name| manifest.stage_named(name))
            .collect::<Result<Vec<_>, _>>()?;
        let (mut targets, mut incomplete_groups) = (vec![false; standings.len()], 0);
        for (index, stage) in manifest.stages.iter().enumerate() {
            let is_named = named.iter().any(|id| id.0 == index);
            for row in stage.rows.iter().filter(|_| is_named || named.is_empty()) {
                let (here, own) = (judge(&row.point), standings[row.instance.0]);
                if !here.mismatched
                    && (is_named || filters.is_empty() || here.concerned || own.concerned)
                {
                    targets[row.instance.0] |= !own.incomplete;
                    incomplete_groups += usize::from(own.incomplete);
                }
            }
        }
        if !targets.contains(&true) {
            let help = if incomplete_groups > 0 {
                "a group never runs incomplete: do not filter an axis that it pools"
            } else {
                ""
            };
            return Err(Error::unplaced(
                "no instance matches these stages and --where",
                help,
            ));
        }
        let mut wanted = targets.clone();
        for (index, instance) in manifest.instances.iter().enumerate().rev() {
            for link in &instance.inputs {
                wanted[link.instance.0] |= wanted[index];
            }
        }
        Ok(Self {
            targets,
            wanted,
            incomplete_groups,
        })
    }

    pub fn is_target(&self, id: InstanceId) -> bool {
        self.targets[id.0]
    }

    pub fn wants(&self, id: InstanceId) -> bool {
        self.wanted[id.0]
    }
}
