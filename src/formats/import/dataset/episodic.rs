//! Minari and d3rlpy, which store each episode by itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use hdf5_reader::group::Group;

use super::episodes::{Cutter, Steps};
use super::fields::Field;
use super::sheet::{Column, Hdf5Sheet, Sheet};
use super::{Outline, open_sheet};
use crate::formats::import::array::Budget;
use crate::formats::import::{FileType, hdf5, python_json};
use crate::formats::transitions::Layout;

pub struct Episodic {
    /// By number.
    episodes: BTreeMap<u64, Episode>,
    env: Option<String>,
    /// As Minari's metadata states it.
    rows: Option<usize>,
}

enum Episode {
    MinariGroup(Group, Rc<Budget>),
    MinariFolder(PathBuf),
    D3rlpy(Hdf5Sheet),
}

impl Episodic {
    /// `None` for a flat table.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        if path.is_dir() {
            return Self::minari(path).map(Some);
        }
        let episodes = if FileType::of(path)? == FileType::Hdf5 {
            in_hdf5(path)?
        } else {
            BTreeMap::new()
        };
        Ok((!episodes.is_empty()).then_some(Self {
            episodes,
            env: None,
            rows: None,
        }))
    }

    fn minari(folder: &Path) -> Result<Self> {
        let data = [folder.join("data"), folder.into()]
            .into_iter()
            .find(|it| it.join("metadata.json").is_file());
        let data = data.context("it is a folder without Minari's `data/metadata.json`")?;
        let metadata = python_json(&fs_err::read_to_string(data.join("metadata.json"))?)
            .context("its `metadata.json` is not JSON")?;
        let inner = |key: &str| {
            metadata[key]
                .as_str()
                .and_then(|text| python_json(text).ok())
                .unwrap_or_default()
        };
        for space in ["observation_space", "action_space"] {
            if let Some(sort) = inner(space)["type"].as_str().filter(|&sort| sort != "Box") {
                bail!("its {space} is `{sort:.60}`, and only `Box` can be read");
            }
        }
        let mut episodes = BTreeMap::new();
        if data.join("main_data.hdf5").is_file() {
            episodes = in_hdf5(&data.join("main_data.hdf5"))?;
        }
        for entry in fs_err::read_dir(&data)? {
            let entry = entry?;
            let number = entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok());
            episodes.extend(number.map(|number| (number, Episode::MinariFolder(entry.path()))));
        }
        let (found, stated) = (episodes.len() as u64, metadata["total_episodes"].as_u64());
        ensure!(
            found > 0 && stated.is_none_or(|it| it == found),
            "it has {found} of its {} episodes",
            stated.unwrap_or(0)
        );
        // Wrappers and options may change what the task's observations and rewards mean.
        let spec = Some(inner("env_spec")).filter(|spec| {
            spec["additional_wrappers"]
                .as_array()
                .is_none_or(Vec::is_empty)
                && spec["kwargs"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .all(|(option, _)| option == "render_mode")
        });
        let env = spec.and_then(|spec| spec["id"].as_str().map(String::from));
        Ok(Self {
            episodes,
            env,
            rows: metadata["total_steps"].as_u64().map(|rows| rows as usize),
        })
    }

    pub fn outline(&mut self) -> Result<Outline> {
        let count_rows =
            |episode: &mut Episode| episode.with_sheet(|sheet| Ok(sheet.shape("rewards")?.0));
        let rows = self
            .rows
            .map_or_else(|| self.episodes.values_mut().map(count_rows).sum(), Ok)?;
        let first = self
            .episodes
            .values_mut()
            .next()
            .context("it has no episodes")?;
        let origin = if matches!(first, Episode::D3rlpy(_)) {
            "d3rlpy"
        } else {
            "Minari"
        };
        let layout = first.with_sheet(|sheet| {
            let widths = (sheet.shape("observations")?.1, sheet.shape("actions")?.1);
            ensure!(
                widths.0 > 0 && widths.1 > 0,
                "its observations or actions are empty"
            );
            let state = ["qpos", "qvel"].map(|name| {
                Some((
                    name,
                    sheet
                        .shape(&format!("infos/{name}"))
                        .ok()
                        .filter(|it| it.1 > 0)?
                        .1,
                ))
            });
            Ok(Layout {
                widths,
                state: state.into_iter().collect::<Option<_>>().unwrap_or_default(),
                has_next_action: false,
            })
        })?;
        Ok(Outline {
            origin,
            env: self.env.clone(),
            layout,
            has_logp: false,
            rows,
        })
    }

    pub fn read(self, outline: &Outline, cutter: &mut Cutter) -> Result<()> {
        for (number, mut episode) in self.episodes {
            let steps = episode
                .steps(&outline.layout)
                .with_context(|| format!("in episode {number}"))?;
            cutter.cut(&steps, &|row| format!("row {row} of episode {number}"))?;
        }
        Ok(())
    }
}

fn in_hdf5(path: &Path) -> Result<BTreeMap<u64, Episode>> {
    let budget = Rc::new(Budget::for_file(fs_err::metadata(path)?.len()));
    let (groups, datasets) = hdf5::open(path, &budget)?.root_group()?.members()?;
    let mut episodes = BTreeMap::new();
    if datasets
        .iter()
        .any(|dataset| dataset.name() == "num_episodes")
    {
        for dataset in datasets {
            let Some((name, Ok(number))) = dataset
                .name()
                .rsplit_once('_')
                .map(|(name, number)| (name, number.parse()))
            else {
                continue;
            };
            ensure!(
                !name.starts_with("observations_"),
                "its observations are tuples, and only vectors can be read"
            );
            let empty = || {
                Episode::D3rlpy(Hdf5Sheet {
                    datasets: BTreeMap::new(),
                    budget: budget.clone(),
                })
            };
            if let Episode::D3rlpy(sheet) = episodes.entry(number).or_insert_with(empty) {
                sheet.datasets.insert(name.to_owned(), dataset);
            }
        }
    }
    for group in groups {
        let number = group
            .name()
            .strip_prefix("episode_")
            .and_then(|number| number.parse().ok());
        episodes.extend(number.map(|number| (number, Episode::MinariGroup(group, budget.clone()))));
    }
    Ok(episodes)
}

impl Episode {
    fn with_sheet<T>(&mut self, read: impl FnOnce(&mut dyn Sheet) -> Result<T>) -> Result<T> {
        match self {
            Self::D3rlpy(sheet) => read(sheet),
            Self::MinariGroup(group, budget) => read(&mut Hdf5Sheet::new(group, budget.clone())?),
            Self::MinariFolder(folder) => {
                let files = fs_err::read_dir(&*folder)?
                    .map(|entry| Ok(entry?.path()))
                    .collect::<Result<Vec<_>>>()?;
                let is_part = |path: &&PathBuf| {
                    path.file_name()
                        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"part-"))
                };
                let [file] = files.iter().filter(is_part).collect::<Vec<_>>()[..] else {
                    bail!("an episode's folder must hold one `part-` file")
                };
                read(open_sheet(file)?.1.as_mut())
            }
        }
    }

    fn steps(&mut self, layout: &Layout) -> Result<Steps> {
        let (is_d3rlpy, is_padded) = (
            matches!(self, Self::D3rlpy(_)),
            matches!(self, Self::MinariFolder(_)),
        );
        let mut wanted = vec![
            (Field::Reward, "rewards", 1),
            (Field::Obs, "observations", layout.widths.0),
            (Field::Action, "actions", layout.widths.1),
        ];
        wanted.push((
            Field::Terminal,
            if is_d3rlpy {
                "terminated"
            } else {
                "terminations"
            },
            1,
        ));
        wanted.extend((!is_d3rlpy).then_some((Field::Truncated, "truncations", 1)));
        wanted.extend(
            layout
                .state
                .iter()
                .zip([(Field::Qpos, "infos/qpos"), (Field::Qvel, "infos/qvel")])
                .map(|((_, width), (field, name))| (field, name, *width)),
        );
        let read = self.with_sheet(|sheet| {
            sheet.read(
                &wanted
                    .iter()
                    .map(|(_, name, _)| (*name).to_owned())
                    .collect::<Vec<_>>(),
                None,
            )
        })?;
        let rows = read[0].rows().saturating_sub(usize::from(is_padded));
        let mut columns = BTreeMap::new();
        for ((field, name, width), mut column) in wanted.into_iter().zip(read) {
            if is_d3rlpy && field == Field::Terminal {
                // One flag for the whole episode.
                let last = column.values.first().copied().unwrap_or(f64::NAN);
                column = Column {
                    width: 1,
                    values: (1..=rows)
                        .map(|step| if step == rows { last } else { 0.0 })
                        .collect(),
                };
            }
            ensure!(
                column.width == width,
                "`{name}` has {} values in a row, but {width} in the first episode",
                column.width
            );
            let has_extra_row = is_padded || field == Field::Obs && !is_d3rlpy;
            let fits = column.rows() == rows + usize::from(has_extra_row)
                || name.starts_with("infos/") && column.rows() == rows + 1;
            ensure!(fits, "`{name}` has {} rows for {rows} steps", column.rows());
            if field == Field::Obs && !is_d3rlpy {
                columns.insert(
                    Field::NextObs,
                    (vec![name.to_owned()], column.slice(1..rows + 1)),
                );
            }
            columns.insert(field, (vec![name.to_owned()], column.slice(0..rows)));
        }
        Ok(Steps {
            rows,
            columns,
            time_limit: None,
            is_one_episode: true,
        })
    }
}
