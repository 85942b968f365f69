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
#[derive(Clone, Copy)]
struct Standing {
    /// It, or something that it gathers, has a filtered axis.
    is_concerned: bool,
    /// It has a value that a filter rules out.
    is_ruled_out: bool,
    /// It needs a group with a member that is ruled out.
    is_incomplete: bool,
}

impl Standing {
    /// From whether a point matches the filters, if any of them concerns it.
    fn of(matches: Option<bool>) -> Self {
        Self {
            is_concerned: matches.is_some(),
            is_ruled_out: matches == Some(false),
            is_incomplete: false,
        }
    }

    fn take_input(&mut self, input: Self, gathers: Gathers) {
        self.is_incomplete |= input.is_incomplete;
        if gathers != Gathers::Nothing {
            self.is_concerned |= input.is_concerned;
            self.is_incomplete |= input.is_ruled_out;
        }
    }
}

impl Selection {
    /// No stages means all of them. `filters` are the names and values of `--where`.
    pub fn new(
        manifest: &Manifest,
        stages: &[String],
        filters: &[(String, String)],
    ) -> Result<Self, Error> {
        let filter = manifest.filter(filters)?;
        let mut standings: Vec<Standing> = Vec::new();
        for instance in &manifest.instances {
            let mut standing = Standing::of(filter.judge(&instance.point));
            for link in &instance.inputs {
                standing.take_input(standings[link.instance.0], link.role.gathers);
            }
            standings.push(standing);
        }

        let mut is_named = vec![false; manifest.stages.len()];
        for name in stages {
            is_named[manifest.stage_named(name)?.0] = true;
        }
        let mut targets = vec![false; standings.len()];
        let mut incomplete_groups = 0;
        for (stage, is_named) in manifest.stages.iter().zip(is_named) {
            if !is_named && !stages.is_empty() {
                continue;
            }
            for row in &stage.rows {
                // A row of a `concat` has axes that its instance lacks.
                let of_row = Standing::of(filter.judge(&row.point));
                let of_instance = standings[row.instance.0];
                let is_concerned = of_row.is_concerned || of_instance.is_concerned;
                let is_meant = is_named || filters.is_empty() || is_concerned;
                if !is_meant || of_row.is_ruled_out {
                    continue;
                }
                if of_instance.is_incomplete {
                    incomplete_groups += 1;
                } else {
                    targets[row.instance.0] = true;
                }
            }
        }
        if !targets.contains(&true) {
            return Err(nothing_matches(incomplete_groups));
        }
        Ok(Self {
            wanted: with_their_inputs(manifest, &targets),
            targets,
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

fn with_their_inputs(manifest: &Manifest, targets: &[bool]) -> Vec<bool> {
    let mut wanted = targets.to_vec();
    for (index, instance) in manifest.instances.iter().enumerate().rev() {
        for link in &instance.inputs {
            wanted[link.instance.0] |= wanted[index];
        }
    }
    wanted
}

fn nothing_matches(incomplete_groups: usize) -> Error {
    let help = if incomplete_groups > 0 {
        "the stage combines all values of an axis that --where narrows. Leave that --where out, or use --set for a trial"
    } else {
        "loosen --where: `trustbell check` lists each stage's axes"
    };
    Error::unplaced("no instance matches these stages and --where", help)
}
