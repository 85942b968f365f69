//! Minari and d3rlpy, which store each episode by itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use hdf5_reader::Dataset;
use hdf5_reader::group::Group;

use super::field::Field;
use super::labels::{Coding, Subject, Survey, Vocabulary};
use super::log::Log;
use super::minari::Metadata;
use super::options::Options;
use super::sheets::{self, Column, Hdf5Group, Request, Shape, Sheet};
use super::spaces::joint_actions;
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

    /// At most.
    pub fn rows(&mut self) -> Result<usize> {
        if let Some(rows) = self.metadata.steps {
            return Ok(rows as usize);
        }
        let rows_of =
            |episode: &mut Episode| episode.with_sheet(|sheet| Ok(sheet.shape("rewards")?.rows));
        self.episodes.values_mut().map(rows_of).sum()
    }

    fn first(&mut self) -> Result<&mut Episode> {
        self.episodes
            .values_mut()
            .next()
            .context("it has no episodes")
    }

    /// Those of the first episode.
    pub fn columns(&mut self, options: &Options) -> Result<Columns> {
        let mut unused = self.first()?.with_sheet(|sheet| Ok(sheet.names()))?;
        let obs = self.metadata.obs_space.columns("observations", &unused)?;
        let action = self.metadata.action_space.columns("actions", &unused)?;
        let mut named = vec![
            (Field::Reward, vec!["rewards".into()]),
            (Field::Obs, obs.clone()),
            (Field::Action, action.clone()),
        ];
        if matches!(self.first()?, Episode::D3rlpy(_)) {
            named.push((Field::Terminal, vec!["terminated".into()]));
        } else {
            named.push((Field::Terminal, vec!["terminations".into()]));
            named.push((Field::Truncated, vec!["truncations".into()]));
        }
        if STATE_COLUMNS
            .iter()
            .all(|(_, name)| self.shape(name).is_ok_and(|shape| shape.width > 0))
        {
            named.extend(STATE_COLUMNS.map(|(field, name)| (field, vec![name.into()])));
        }
        let mut wanted = Vec::new();
        for (field, names) in named {
            let mut width = 0;
            for name in &names {
                width += if field.is_vector() {
                    self.shape(name)?.width
                } else {
                    1
                };
            }
            ensure!(width > 0, "its observations or actions are empty");
            unused.retain(|name| !names.contains(name));
            wanted.push(WantedColumn {
                field,
                names,
                width,
            });
        }
        let subject = Subject {
            obs: &obs,
            next_obs: &[],
            action: &action,
            next_action: &[],
        };
        let declared = self.metadata.vocabulary.clone();
        let vocabulary = Survey::new(self, &subject, declared.as_ref(), options)?.vocabulary()?;
        let is_discrete = |vocabulary: &Vocabulary| vocabulary.actions.is_some();
        let has_joint_actions = wanted[2].width > 1
            && is_discrete(&vocabulary)
            && declared.as_ref().is_some_and(is_discrete);
        Ok(Columns {
            wanted,
            unused,
            vocabulary,
            has_joint_actions,
        })
    }
}

/// All episodes, one after another, for the search for labels.
impl Sheet for Episodic {
    fn origin(&self) -> &'static str {
        match self.episodes.values().next() {
            Some(Episode::D3rlpy(_)) => "d3rlpy",
            _ => "Minari",
        }
    }

    fn names(&self) -> Vec<String> {
        vec!["observations".into(), "actions".into()]
    }

    fn shape(&mut self, name: &str) -> Result<Shape> {
        let shape = self.first()?.with_sheet(|sheet| sheet.shape(name))?;
        Ok(Shape {
            rows: usize::MAX,
            may_be_text: false,
            ..shape
        })
    }

    fn read_each(&mut self, requests: &[Request], most_rows: usize) -> Result<Vec<Result<Column>>> {
        let requests: Vec<_> = requests
            .iter()
            .map(|it| Request::numbers(it.name))
            .collect();
        let mut wholes = vec![Column::default(); requests.len()];
        for episode in self.episodes.values_mut() {
            let columns = episode.with_sheet(|sheet| sheet.read(&requests))?;
            for (whole, column) in wholes.iter_mut().zip(columns) {
                whole.width = whole.width.max(column.width);
                whole.values.extend(column.values);
            }
            if wholes.iter().all(|whole| whole.rows() >= most_rows) {
                break;
            }
        }
        Ok(wholes.into_iter().map(Ok).collect())
    }
}

/// What is read of each episode.
pub struct Columns {
    /// The rewards, the observations, the actions, and then the others.
    wanted: Vec<WantedColumn>,
    pub unused: Vec<String>,
    pub vocabulary: Vocabulary,
    /// Each action has several discrete parts.
    has_joint_actions: bool,
}

struct WantedColumn {
    field: Field,
    names: Vec<String>,
    width: usize,
}

impl Columns {
    pub fn layout(&self) -> Layout {
        let state = self
            .wanted
            .iter()
            .filter(|it| matches!(it.field, Field::Qpos | Field::Qvel));
        Layout {
            widths: (
                self.wanted[1].width,
                self.vocabulary.action_width(self.wanted[2].width),
            ),
            state: state.map(|it| (it.field.name(), it.width)).collect(),
            has_next_action: false,
        }
    }

    pub fn coding(&self) -> Result<Coding> {
        let mut coding = Coding::new(&self.vocabulary, None);
        if let Some(labels) = &self.vocabulary.actions {
            let WantedColumn { names, width, .. } = &self.wanted[2];
            let width = if self.has_joint_actions { 1 } else { *width };
            coding.add_actions(Field::Action, (names, width), &labels.0, None)?;
        }
        Ok(coding)
    }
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

    pub fn read(&mut self, columns: &Columns, coding: &mut Coding) -> Result<Log> {
        let is_d3rlpy = matches!(self, Self::D3rlpy(_));
        // Minari has one more observation than steps. In its tables, every column is filled up to that length.
        let is_padded = matches!(self, Self::MinariFolder(_));
        let names = columns.wanted.iter().flat_map(|column| &column.names);
        let requests: Vec<_> = names.map(|name| Request::numbers(name)).collect();
        let read = self.with_sheet(|sheet| sheet.read(&requests))?;
        let rows = read[0].rows().saturating_sub(usize::from(is_padded));
        let mut read = read.into_iter();
        let mut log = Log::new(rows);
        for &WantedColumn {
            field,
            ref names,
            width,
        } in &columns.wanted
        {
            let mut parts: Vec<_> = read.by_ref().take(names.len()).collect();
            if is_d3rlpy && field == Field::Terminal {
                parts = vec![flag_in_last_row(&parts[0], rows)];
            }
            let own_width: usize = parts.iter().map(|part| part.width).sum();
            ensure!(
                own_width == width,
                "`{}` has {own_width} values in a row, but {width} in the first episode",
                names[0]
            );
            let has_final_obs = field == Field::Obs && !is_d3rlpy;
            for (name, part) in names.iter().zip(&parts) {
                let fits = part.rows() == rows + usize::from(is_padded || has_final_obs)
                    || name.starts_with("infos/") && part.rows() == rows + 1;
                ensure!(fits, "`{name}` has {} rows for {rows} steps", part.rows());
            }
            if field == Field::Action && columns.has_joint_actions {
                parts = vec![joint_actions(&Column::joined(parts))];
            }
            let column = coding.join(field, parts);
            if has_final_obs {
                log.insert(Field::NextObs, names.clone(), column.take(1..rows + 1));
            }
            log.insert(field, names.clone(), column.take(0..rows));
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
