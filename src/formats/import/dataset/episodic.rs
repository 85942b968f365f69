//! Minari and d3rlpy, which store each episode by itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use hdf5_reader::Dataset;
use hdf5_reader::group::Group;

use super::field::Field;
use super::log::Log;
use super::minari::Metadata;
use super::sheets::{self, Column, Hdf5Group, Request, Sheet};
use crate::formats::import::array::Budget;
use crate::formats::import::{FileType, hdf5};
use crate::formats::transitions::Layout;

const STATE_COLUMNS: [(Field, &str); 2] =
    [(Field::Qpos, "infos/qpos"), (Field::Qvel, "infos/qvel")];

pub struct Episodic {
    /// By number. There is at least one.
    pub episodes: BTreeMap<u64, Episode>,
    pub metadata: Metadata,
}

pub enum Episode {
    MinariGroup(Group, Rc<Budget>),
    MinariFolder(PathBuf),
    D3rlpy(Hdf5Group),
}

impl Episodic {
    /// `None` for a flat table.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let has_metadata = |folder: &PathBuf| folder.join("metadata.json").is_file();
        if let Some(data) = [path.join("data"), path.into()]
            .into_iter()
            .find(has_metadata)
        {
            return Self::minari(&data).map(Some);
        }
        if FileType::of(path)? != FileType::Hdf5 {
            return Ok(None);
        }
        let episodes = episodes_in_hdf5(path)?;
        Ok((!episodes.is_empty()).then(|| Self {
            episodes,
            metadata: Metadata::default(),
        }))
    }

    fn minari(data: &Path) -> Result<Self> {
        let metadata = Metadata::read(&data.join("metadata.json"))?;
        let hdf5_file = data.join("main_data.hdf5");
        let mut episodes = BTreeMap::new();
        if hdf5_file.is_file() {
            episodes = episodes_in_hdf5(&hdf5_file)?;
        }
        for entry in fs_err::read_dir(data)? {
            let entry = entry?;
            if let Ok(number) = entry.file_name().to_string_lossy().parse() {
                episodes.insert(number, Episode::MinariFolder(entry.path()));
            }
        }
        let found = episodes.len() as u64;
        ensure!(
            found > 0 && metadata.episodes.is_none_or(|stated| stated == found),
            "it has {found} of its {} episodes",
            metadata.episodes.unwrap_or(0)
        );
        Ok(Self { episodes, metadata })
    }

    pub fn origin(&self) -> &'static str {
        match self.episodes.values().next() {
            Some(Episode::D3rlpy(_)) => "d3rlpy",
            _ => "Minari",
        }
    }

    /// At most.
    pub fn rows(&mut self) -> Result<usize> {
        if let Some(rows) = self.metadata.steps {
            return Ok(rows as usize);
        }
        let rows_of =
            |episode: &mut Episode| episode.with_sheet(|sheet| Ok(sheet.shape("rewards")?.rows));
        self.episodes.values_mut().map(rows_of).sum()
    }

    /// Those of the first episode, and the names of the columns that go unused.
    pub fn columns(&mut self) -> Result<(Layout, Vec<String>)> {
        let first = self
            .episodes
            .values_mut()
            .next()
            .context("it has no episodes")?;
        let layout = first.with_sheet(layout_of)?;
        let mut unused = first.with_sheet(|sheet| Ok(sheet.names()))?;
        let wanted = first.wanted_columns(&layout);
        unused.retain(|name| wanted.iter().all(|column| column.name != name));
        Ok((layout, unused))
    }
}

fn layout_of(sheet: &mut dyn Sheet) -> Result<Layout> {
    let obs_width = sheet.shape("observations")?.width;
    let action_width = sheet.shape("actions")?.width;
    ensure!(
        obs_width > 0 && action_width > 0,
        "its observations or actions are empty"
    );
    let state: Option<_> = STATE_COLUMNS
        .iter()
        .map(|(field, name)| {
            let shape = sheet.shape(name).ok().filter(|shape| shape.width > 0)?;
            Some((field.name(), shape.width))
        })
        .collect();
    Ok(Layout {
        widths: (obs_width, action_width),
        state: state.unwrap_or_default(),
        has_next_action: false,
    })
}

fn episodes_in_hdf5(path: &Path) -> Result<BTreeMap<u64, Episode>> {
    let budget = Rc::new(Budget::for_table(fs_err::metadata(path)?.len()));
    let (groups, datasets) = hdf5::open(path, &budget)?.root_group()?.members()?;
    if datasets
        .iter()
        .any(|dataset| dataset.name() == "num_episodes")
    {
        return d3rlpy_episodes(datasets, &budget);
    }
    let mut episodes = BTreeMap::new();
    for group in groups {
        if let Some(Ok(number)) = group.name().strip_prefix("episode_").map(str::parse) {
            episodes.insert(number, Episode::MinariGroup(group, budget.clone()));
        }
    }
    Ok(episodes)
}

/// Its arrays are named as `rewards_12`, with the episode's number.
fn d3rlpy_episodes(datasets: Vec<Dataset>, budget: &Rc<Budget>) -> Result<BTreeMap<u64, Episode>> {
    let mut by_episode: BTreeMap<u64, BTreeMap<String, Dataset>> = BTreeMap::new();
    for dataset in datasets {
        if let Some((name, number)) = dataset.name().rsplit_once('_')
            && let Ok(number) = number.parse()
        {
            ensure!(
                !name.starts_with("observations_"),
                "its observations are tuples, and only vectors can be read"
            );
            by_episode
                .entry(number)
                .or_default()
                .insert(name.to_owned(), dataset);
        }
    }
    let episodes = by_episode.into_iter().map(|(number, datasets)| {
        let budget = budget.clone();
        (number, Episode::D3rlpy(Hdf5Group { datasets, budget }))
    });
    Ok(episodes.collect())
}

struct WantedColumn {
    field: Field,
    name: &'static str,
    width: usize,
}

impl Episode {
    fn with_sheet<T>(&mut self, read: impl FnOnce(&mut dyn Sheet) -> Result<T>) -> Result<T> {
        match self {
            Self::D3rlpy(sheet) => read(sheet),
            Self::MinariGroup(group, budget) => read(&mut Hdf5Group::new(group, budget.clone())?),
            Self::MinariFolder(folder) => {
                let mut parts = Vec::new();
                for entry in fs_err::read_dir(&*folder)? {
                    let entry = entry?;
                    if entry.file_name().to_string_lossy().starts_with("part-") {
                        parts.push(entry.path());
                    }
                }
                let [part] = &parts[..] else {
                    bail!("an episode's folder must hold one `part-` file")
                };
                read(sheets::open(part)?.as_mut())
            }
        }
    }

    /// The rewards come first.
    fn wanted_columns(&self, layout: &Layout) -> Vec<WantedColumn> {
        let column = |field, name, width| WantedColumn { field, name, width };
        let mut wanted = vec![
            column(Field::Reward, "rewards", 1),
            column(Field::Obs, "observations", layout.widths.0),
            column(Field::Action, "actions", layout.widths.1),
        ];
        if matches!(self, Self::D3rlpy(_)) {
            wanted.push(column(Field::Terminal, "terminated", 1));
        } else {
            wanted.push(column(Field::Terminal, "terminations", 1));
            wanted.push(column(Field::Truncated, "truncations", 1));
        }
        for (&(_, width), (field, name)) in layout.state.iter().zip(STATE_COLUMNS) {
            wanted.push(column(field, name, width));
        }
        wanted
    }

    pub fn read(&mut self, layout: &Layout) -> Result<Log> {
        let is_d3rlpy = matches!(self, Self::D3rlpy(_));
        // Minari has one more observation than steps. In its tables, every column is filled up to that length.
        let is_padded = matches!(self, Self::MinariFolder(_));
        let wanted = self.wanted_columns(layout);
        let requests: Vec<_> = wanted
            .iter()
            .map(|column| Request::numbers(column.name))
            .collect();
        let columns = self.with_sheet(|sheet| sheet.read(&requests))?;
        let rows = columns[0].rows().saturating_sub(usize::from(is_padded));
        let mut log = Log::new(rows);
        for (WantedColumn { field, name, width }, mut column) in wanted.into_iter().zip(columns) {
            if is_d3rlpy && field == Field::Terminal {
                column = flag_in_last_row(&column, rows);
            }
            ensure!(
                column.width == width,
                "`{name}` has {} values in a row, but {width} in the first episode",
                column.width
            );
            let has_final_obs = field == Field::Obs && !is_d3rlpy;
            let fits = column.rows() == rows + usize::from(is_padded || has_final_obs)
                || name.starts_with("infos/") && column.rows() == rows + 1;
            ensure!(fits, "`{name}` has {} rows for {rows} steps", column.rows());
            if has_final_obs {
                log.insert(Field::NextObs, vec![name.into()], column.take(1..rows + 1));
            }
            log.insert(field, vec![name.into()], column.take(0..rows));
        }
        Ok(log)
    }
}

/// d3rlpy has one flag for the whole episode.
fn flag_in_last_row(flag: &Column, rows: usize) -> Column {
    let mut flags = vec![0.0; rows];
    if let Some(last) = flags.last_mut() {
        *last = flag.values.first().copied().unwrap_or(f64::NAN);
    }
    Column::of_scalars(flags)
}
