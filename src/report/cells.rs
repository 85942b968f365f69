//! Sorts observations into rows, columns, colours and positions, and pools those that fall together.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Result, ensure};

use super::frame::{Datum, Observation, Tally};
use super::spec::{METRIC, Plan, Spread, Wording};
use crate::digest::Digest;
use crate::evaluation::statistics::{margin_of_mean, mean, standard_deviation};
use crate::formats::table::spreadsheet_text;

/// The combinations of some names' values that occur, in order.
pub struct Levels {
    pub names: Vec<String>,
    pub values: Vec<Vec<Datum>>,
}

impl Levels {
    /// Also gives each observation's level. Numbers are sorted, and text stays in the order in which it came.
    fn of(names: &[String], observed: &[&[Datum]]) -> (Self, Vec<usize>) {
        let mut arrivals = vec![HashMap::new(); names.len()];
        let mut rank = |(datum, arrivals): (&Datum, &mut HashMap<String, i64>)| match datum {
            Datum::Number(number) => {
                let bits = (number + 0.0).to_bits() as i64;
                (0, bits ^ ((bits >> 63) as u64 >> 1) as i64)
            }
            Datum::Null => (2, 0),
            other => {
                let next = arrivals.len() as i64;
                (1, *arrivals.entry(other.text()).or_insert(next))
            }
        };
        let keys: Vec<Vec<_>> = observed
            .iter()
            .map(|it| it.iter().zip(&mut arrivals).map(&mut rank).collect())
            .collect();
        let sorted: BTreeMap<_, _> = keys.iter().zip(observed).collect();
        let index: HashMap<_, _> = sorted.keys().copied().zip(0..).collect();
        let values = sorted.values().map(|values| values.to_vec()).collect();
        (
            Self {
                names: names.to_vec(),
                values,
            },
            keys.iter().map(|key| index[key]).collect(),
        )
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// A level's values in words, one for each name.
    pub fn words(&self, level: usize, wording: &Wording) -> Vec<String> {
        let words = self
            .names
            .iter()
            .zip(&self.values[level])
            .map(|(name, value)| {
                let text = if *value == Datum::Null {
                    "none".into()
                } else {
                    value.text()
                };
                let own = wording.get(&format!("{name}={text}"));
                own.or(wording
                    .get(&text)
                    .filter(|_| matches!(value, Datum::Text(_))))
                    .cloned()
                    .unwrap_or(text)
            });
        words.collect()
    }

    /// A level in words, with the name before each value that would mean nothing alone. `metric` is left out
    /// unless it is asked for.
    pub fn heading(&self, level: usize, wording: &Wording, with_metric: bool) -> String {
        let parts = self
            .names
            .iter()
            .zip(&self.values[level])
            .zip(self.words(level, wording));
        let parts = parts
            .filter(|((name, _), _)| with_metric || *name != METRIC)
            .map(|((name, value), word)| {
                match matches!(value, Datum::Text(_))
                    || wording.contains_key(&format!("{name}={}", value.text()))
                {
                    true => word,
                    false => format!("{} {word}", worded(name, wording)),
                }
            });
        parts.collect::<Vec<_>>().join(", ")
    }
}

pub fn worded<'a>(name: &'a str, wording: &'a Wording) -> &'a str {
    wording.get(name).map_or(name, String::as_str)
}

/// One mark of a figure, or one entry of a table.
pub struct Cell {
    pub row: usize,
    pub column: usize,
    pub color: usize,
    pub x: usize,
    /// For a point of a scatter plot, its level of what is pooled.
    pub pooled: usize,
    pub metric: String,
    /// The values behind the mean.
    pub count: usize,
    pub mean: Option<f64>,
    pub band: Option<[f64; 2]>,
    pub clipped: usize,
    /// Values that are null, and so are left out of the mean.
    pub missing: usize,
    /// The runs behind it, and whether each diverged here.
    pub runs: BTreeSet<((Digest, usize), bool)>,
    /// What the tables that sum up many runs say of those.
    pub tallies: BTreeMap<Digest, Tally>,
}

impl Cell {
    fn pooling(
        plan: &Plan,
        [row, column, color, x, pooled]: [usize; 5],
        members: &[&Observation],
    ) -> Self {
        let metric = members[0].metric.clone();
        let limits = plan.layout.clip.get(&metric).map(|clip| clip.limits());
        let [low, high] = limits.unwrap_or([f64::NEG_INFINITY, f64::INFINITY]);
        // An axis that makes no difference must not pass for more evidence.
        let mut origins = HashSet::new();
        let members: Vec<_> = members
            .iter()
            .filter(|member| origins.insert(member.origin))
            .collect();
        let raw = members.iter().filter_map(|it| {
            it.value
                .or((it.diverged && limits.is_some()).then_some(f64::INFINITY))
        });
        let values: Vec<_> = raw.clone().map(|value| value.clamp(low, high)).collect();
        let is_constant = values.iter().all(|value| *value == values[0]);
        let centre = values
            .first()
            .map(|&first| if is_constant { first } else { mean(&values) });
        let around = |margin: Option<f64>| {
            let margin = margin.map(|margin| if is_constant { 0.0 } else { margin })?;
            Some([centre? - margin, centre? + margin])
        };
        let band = match plan.layout.spread {
            _ if plan.layout.interval.is_some() && members.len() == 1 => members[0].interval,
            Spread::Std => around(standard_deviation(&values)),
            Spread::Ci => around(margin_of_mean(&values)),
            Spread::Range if values.len() > 1 => Some([
                values.iter().copied().fold(high, f64::min),
                values.iter().copied().fold(low, f64::max),
            ]),
            Spread::Range | Spread::None => None,
        };

        Self {
            row,
            column,
            color,
            x,
            pooled,
            count: values.len(),
            mean: centre.filter(|centre| centre.is_finite()),
            band: band.filter(|band| band.iter().all(|end| end.is_finite())),
            clipped: raw.filter(|value| !(low..=high).contains(value)).count(),
            missing: members.len() - values.len(),
            runs: members
                .iter()
                .map(|member| (member.run, member.diverged))
                .collect(),
            tallies: members
                .iter()
                .filter_map(|member| Some((member.origin.0, member.tally?)))
                .collect(),
            metric,
        }
    }
}

/// The runs behind some cells, each counted once.
fn tally<'a>(cells: impl Iterator<Item = &'a Cell> + Clone) -> Tally {
    let tallies: BTreeMap<_, _> = cells.clone().flat_map(|cell| &cell.tallies).collect();
    if !tallies.is_empty() {
        let sum = |count: fn(&Tally) -> usize| tallies.values().copied().map(count).sum();
        return Tally {
            runs: sum(|it| it.runs),
            diverged: sum(|it| it.diverged),
            trimmed: sum(|it| it.trimmed),
        };
    }
    let runs = cells.flat_map(|cell| &cell.runs);
    let count = |only_diverged: bool| {
        runs.clone()
            .filter(|(_, diverged)| *diverged || !only_diverged)
            .map(|(run, _)| run)
            .collect::<HashSet<_>>()
            .len()
    };
    Tally {
        runs: count(false),
        diverged: count(true),
        trimmed: 0,
    }
}

/// What became of the runs behind some cells, such as "2 of 10 diverged". Usually nothing needs saying.
pub fn remarks<'a>(cells: impl Iterator<Item = &'a Cell> + Clone) -> Vec<String> {
    let Tally {
        runs,
        diverged,
        trimmed,
    } = tally(cells.clone());
    let states: HashSet<_> = cells.clone().flat_map(|cell| &cell.runs).collect();
    let is_partly = states
        .iter()
        .any(|&&(run, diverged)| diverged && states.contains(&(run, false)));
    let counts = [
        (
            diverged,
            if is_partly {
                "diverged at some point"
            } else {
                "diverged"
            },
        ),
        (trimmed, "trimmed"),
    ];
    let counts = counts.into_iter().filter(|(count, _)| *count > 0);
    let sum = |count: fn(&Cell) -> usize| cells.clone().map(count).sum::<usize>();
    // A column that is null throughout, as `fqe_loss` is for BRM, leaves nothing out.
    let missing = if sum(|it| it.count) + diverged > 0 && sum(|it| it.tallies.len()) == 0 {
        sum(|it| it.missing)
    } else {
        0
    };
    let counts = counts.map(|(count, fate)| format!("{count} of {runs} {fate}"));
    counts
        .chain((missing > 0).then(|| format!("{missing} null, left out")))
        .collect()
}

pub struct Grid {
    pub rows: Levels,
    pub columns: Levels,
    pub colors: Levels,
    pub xs: Levels,
    pub pooled: Levels,
    /// Sorted by row, column, colour and position.
    pub cells: Vec<Cell>,
}

impl Grid {
    pub fn new(plan: &Plan, observations: &[Observation]) -> Result<Self> {
        let mut start = 0;
        let [
            (rows, row),
            (columns, column),
            (colors, color),
            (xs, x),
            (pooled, pool),
        ] = [
            &plan.rows[..],
            &plan.columns,
            plan.color,
            plan.x,
            plan.layout.over.all(),
        ]
        .map(|names| {
            start += names.len();
            let places = observations
                .iter()
                .map(|it| &it.places[start - names.len()..start]);
            Levels::of(names, &places.collect::<Vec<_>>())
        });
        let (mut groups, mut seen) = (BTreeMap::<_, Vec<_>>::new(), HashSet::new());
        // A measured x does not say what a point is, though a step or a name does.
        let is_measured = |value: &Vec<Datum>| matches!(value[..], [Datum::Number(number)] if number.fract() != 0.0);
        let x_tells = !plan.scatters || !xs.values.iter().any(is_measured);
        for (index, observation) in observations.iter().enumerate() {
            let place = [
                row[index],
                column[index],
                color[index],
                x[index],
                if plan.scatters { pool[index] } else { 0 },
            ];
            ensure!(
                seen.insert((
                    [
                        row[index],
                        column[index],
                        color[index],
                        pool[index],
                        observation.member
                    ],
                    x_tells.then_some(x[index])
                )),
                "several rows of one table fall on the same place: name the column that tells them apart in `over` or \
                 another place, or pick rows with `only`"
            );
            groups
                .entry((place, if plan.scatters { index } else { 0 }))
                .or_default()
                .push(observation);
        }
        let cells = groups
            .iter()
            .map(|((place, _), members)| Cell::pooling(plan, *place, members))
            .collect();
        Ok(Self {
            rows,
            columns,
            colors,
            xs,
            pooled,
            cells,
        })
    }

    /// How the numbers came about, in a sentence or two.
    pub fn method(&self, plan: &Plan, wording: &Wording) -> String {
        let over: Vec<_> = self
            .pooled
            .names
            .iter()
            .map(|name| worded(name, wording))
            .collect();
        let counts: BTreeSet<_> = self
            .cells
            .iter()
            .map(|cell| cell.count)
            .filter(|&count| count > 0)
            .collect();
        let (least, most) = (
            counts.first().copied().unwrap_or(0),
            counts.last().copied().unwrap_or(0),
        );
        let count = if least == most {
            format!("n = {most}")
        } else {
            format!("n = {least} to {most}")
        };
        let spread = match plan.layout.spread {
            Spread::Std => " and standard deviation",
            Spread::Ci => " and its 95% interval",
            Spread::Range => " and range",
            Spread::None => "",
        };
        let mut sentences = Vec::new();
        if !over.is_empty() && plan.scatters {
            sentences.push(format!("A point for each {}.", over.join(" and ")));
        } else if most > 1 {
            sentences.push(format!(
                "Mean{spread} over {} ({count}).",
                over.join(" and ")
            ));
        }
        if let Some([low, high]) = plan.layout.interval.as_ref().filter(|_| least == 1) {
            sentences.push(format!(
                "Intervals of single values run from {} to {}.",
                worded(low, wording),
                worded(high, wording)
            ));
        }
        for (name, clip) in &plan.layout.clip {
            let limits: Vec<_> = clip
                .limits()
                .iter()
                .filter(|it| it.is_finite())
                .map(f64::to_string)
                .collect();
            sentences.push(format!(
                "Each {} is first clipped at {}.",
                worded(name, wording),
                limits.join(" and ")
            ));
        }
        sentences.join(" ")
    }

    /// A line for each cell, at full precision.
    pub fn csv(&self, plan: &Plan) -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let levels = [
            &self.rows,
            &self.columns,
            &self.colors,
            &self.xs,
            &self.pooled,
        ];
        let levels = &levels[..if plan.scatters { 5 } else { 4 }];
        let names: Vec<_> = levels
            .iter()
            .flat_map(|it| &it.names)
            .filter(|name| *name != METRIC)
            .collect();
        let own = [
            METRIC, "value", "low", "high", "count", "clipped", "missing", "runs", "diverged",
            "trimmed",
        ];
        let own = own.map(|name| {
            if names.iter().any(|it| *it == name) {
                format!("{name}_")
            } else {
                name.into()
            }
        });
        writer.write_record(names.iter().map(|name| spreadsheet_text(name)).chain(own))?;
        for cell in &self.cells {
            let places =
                levels
                    .iter()
                    .zip([cell.row, cell.column, cell.color, cell.x, cell.pooled]);
            let places =
                places.flat_map(|(levels, level)| levels.names.iter().zip(&levels.values[level]));
            let places = places
                .filter(|(name, _)| *name != METRIC)
                .map(|(_, value)| match value {
                    Datum::Text(text) => spreadsheet_text(text),
                    other => other.text(),
                });
            let numbers = [
                cell.mean,
                cell.band.map(|[low, _]| low),
                cell.band.map(|[_, high]| high),
            ];
            let numbers =
                numbers.map(|number| number.map_or(String::new(), |number| format!("{number:?}")));
            let Tally {
                runs,
                diverged,
                trimmed,
            } = tally([cell].into_iter());
            let counts = [
                cell.count,
                cell.clipped,
                cell.missing,
                runs,
                diverged,
                trimmed,
            ]
            .map(|it| it.to_string());
            writer.write_record(
                places
                    .chain([spreadsheet_text(&cell.metric)])
                    .chain(numbers)
                    .chain(counts),
            )?;
        }
        Ok(writer.into_inner()?)
    }
}
