//! Datasets as other libraries and spreadsheets save them. A flat table goes through five steps:
//!
//! 1. `sheets` opens it as named columns.
//! 2. `fields` finds what the columns mean, and reads them into a `Log`. `labels` finds its discrete actions and
//!    categories.
//! 3. `order` leaves out padding, and sorts the rows if they show that they need it.
//! 4. `structure` proves where episodes begin and end.
//! 5. `convert` makes the transitions.
//!
//! Minari and d3rlpy store each episode by itself, so `episodic` stands in for the first three.

mod chances;
mod choices;
mod convert;
mod episodic;
mod field;
mod fields;
mod findings;
mod hash_map;
mod labels;
mod log;
mod measures;
mod minari;
mod names;
mod options;
mod order;
pub(super) mod sheets;
mod spaces;
mod structure;
mod units;

use std::path::Path;

use anyhow::{Context, Result, ensure};

pub(super) use choices::choose;
pub use field::Field;
pub use findings::Findings;
pub use labels::{MOST_ACTIONS, MOST_CATEGORIES, Vocabulary, listed};
pub(super) use names::member_name;
pub use options::{Actions, Late, Options, Resets, RowOrder, TaskEndings, Terminals};
pub use sheets::{flag_of, label_of_text};
pub use units::{Rescaling, check_action_units};

use super::guarded;
use crate::formats::transitions::Layout;
use convert::{Converter, Visit};
use episodic::{Columns, Episodic};
use fields::Fields;
use order::Spare;
use sheets::{Request, Sheet};

/// What can be told before the episodes are found.
#[derive(Clone)]
pub struct Outline {
    pub origin: &'static str,
    /// The task that the file names.
    pub env: Option<String>,
    /// The task with its options and wrappers, if the file names some.
    pub altered_task: Option<String>,
    pub layout: Layout,
    pub vocabulary: Vocabulary,
    pub has_logp: bool,
    /// At most.
    pub rows: usize,
    pub ignored_columns: Vec<String>,
}

pub struct DatasetFile {
    pub outline: Outline,
    content: Content,
    options: Options,
}

enum Content {
    Flat(Box<dyn Sheet>, Fields),
    Episodic(Episodic, Columns),
}

impl DatasetFile {
    pub fn open(path: &Path, options: Options) -> Result<Self> {
        let file = guarded(|| match Episodic::open(path)? {
            Some(episodic) => Self::episodic(episodic, options),
            None => Self::flat(path, options),
        })?;
        if let Some(rescaling) = &file.options.rescaling {
            rescaling.check_width(file.outline.layout.widths.1)?;
        }
        Ok(file)
    }

    fn flat(path: &Path, options: Options) -> Result<Self> {
        let mut sheet = sheets::open(path)?;
        let origin = sheet.origin();
        let fields =
            Fields::find(sheet.as_mut(), &options).with_context(|| format!("read as {origin}"))?;
        fields.coding()?;
        Ok(Self {
            outline: Outline {
                origin,
                env: None,
                altered_task: None,
                layout: fields.layout(),
                vocabulary: fields.vocabulary.clone(),
                has_logp: fields.has_logp(),
                rows: fields.rows,
                ignored_columns: fields.unused.clone(),
            },
            content: Content::Flat(sheet, fields),
            options,
        })
    }

    fn episodic(mut episodic: Episodic, options: Options) -> Result<Self> {
        ensure!(
            !options.describes_a_table(),
            "it names its own columns and episodes: remove `columns`, `ignore`, `time_limit`, `order`, `interleaved` and `resets`"
        );
        ensure!(
            options.terminals != Some(Terminals::LastRows),
            "it says how each episode ends: remove `terminals`"
        );
        let columns = episodic.columns(&options)?;
        columns.coding()?;
        Ok(Self {
            outline: Outline {
                origin: episodic.origin(),
                env: episodic.metadata.env.clone(),
                altered_task: episodic.metadata.altered_task.clone(),
                layout: columns.layout(),
                vocabulary: columns.vocabulary.clone(),
                has_logp: false,
                rows: episodic.rows()?,
                ignored_columns: columns.unused.clone(),
            },
            content: Content::Episodic(episodic, columns),
            options,
        })
    }

    /// Hands each transition to `visit`, in order. `task` is the one that the dataset turned out to have.
    pub fn read(mut self, task: Option<TaskEndings>, visit: Visit) -> Result<Findings> {
        self.options.task = task;
        let mut findings = Findings::default();
        guarded(|| match self.content {
            Content::Flat(mut sheet, fields) => {
                read_table(sheet.as_mut(), &fields, self.options, &mut findings, visit)
            }
            Content::Episodic(episodic, columns) => {
                read_episodes(episodic, &columns, &self.options, &mut findings, visit)
            }
        })?;
        ensure!(
            findings.transitions > 0,
            "it holds no transition, since each episode is cut after one row and nothing says where that led; if those rows end their episodes, add `terminals: last_rows`"
        );
        Ok(findings)
    }
}

fn read_table(
    sheet: &mut dyn Sheet,
    fields: &Fields,
    mut options: Options,
    findings: &mut Findings,
    visit: Visit,
) -> Result<()> {
    let mut coding = fields.coding()?;
    let mut log = fields.read(sheet, &mut coding)?;
    if coding.has_words_in_obs() {
        // Spare columns are read as numbers, so none of them can be the next observation.
        options.columns.entry(Field::NextObs).or_default();
    }
    if !options.columns.contains_key(&Field::BehaviorProbability) {
        chances::refuse_chances_of_one_action(&log)?;
    }
    let options = &options;
    let mut spare = Spare {
        sheet,
        names: &fields.unused,
        rows: log.rows(),
    };
    let opens_group = order::put_in_order(&mut log, &mut spare, options, findings)?;
    let has_unused = |name: &str| fields.unused.iter().any(|unused| unused == name);
    let place = |row| sheet.place(row);
    let table = structure::Table {
        opens_group,
        time_limit: fields.time_limit,
        is_done_presumed_terminal: fields.is_done_presumed_terminal,
        is_old_d3rlpy: has_unused("discrete_action")
            && !has_unused("version")
            && sheet.origin() == "HDF5",
        place: &place,
    };
    let structure = structure::of_table(&mut log, table, options, findings)?;
    if let Some(rescaling) = &options.rescaling {
        rescaling.apply(&mut log);
    }
    let converter = Converter {
        log: &log,
        structure: &structure,
        coding: &coding,
        place: &place,
    };
    converter.run(&fields.layout(), findings, visit)
}

fn read_episodes(
    episodic: Episodic,
    columns: &Columns,
    options: &Options,
    findings: &mut Findings,
    visit: Visit,
) -> Result<()> {
    let layout = columns.layout();
    let mut coding = columns.coding()?;
    for (number, mut episode) in episodic.episodes {
        let mut log = episode
            .read(columns, &mut coding)
            .with_context(|| format!("in episode {number}"))?;
        let place = |row| format!("row {row} of episode {number}");
        log.check_structure_columns(&place)?;
        let structure = structure::of_episode(&mut log, options, findings)?;
        if let Some(rescaling) = &options.rescaling {
            rescaling.apply(&mut log);
        }
        let converter = Converter {
            log: &log,
            structure: &structure,
            coding: &coding,
            place: &place,
        };
        converter.run(&layout, findings, visit)?;
    }
    Ok(())
}

/// Columns of single numbers, from a table in any of these formats.
pub fn read_columns(path: &Path, names: &[&str]) -> Result<Vec<Vec<f64>>> {
    guarded(|| {
        let mut sheet = sheets::open(path)?;
        let known = sheet.names();
        for name in names {
            ensure!(
                known.iter().any(|column| column == name),
                "it has no column `{name}`, only {}",
                known.join(", ")
            );
            ensure!(
                sheet.shape(name)?.width == 1,
                "its column `{name}` has several values in a row"
            );
        }
        let requests: Vec<_> = names.iter().map(|name| Request::numbers(name)).collect();
        let columns = sheet.read(&requests)?;
        Ok(columns.into_iter().map(|column| column.values).collect())
    })
}
