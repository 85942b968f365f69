//! Matches a policy's actions and inputs to those of its host: the logs or the task that it meets.
//! Both sides are given by their facts.

use super::facts::{
    ACTION_LABELS, ACTION_WIDTH, ARE_CATEGORIES_GIVEN, ARE_LABELS_GIVEN, OBS_COLUMNS, OBS_WIDTH,
};
use crate::domain::{ActionLabels, Feed, Fitting, ObsColumn, label_number, place_of};
use crate::facts::{Facts, Known};
use crate::formats::import::dataset::{flag_of, listed};
use crate::kind::Refusal;

/// `whose` names the host, as in "the logs'".
pub fn fitting(policy: &Facts, host: &Facts, whose: &str) -> Result<Fitting, Refusal> {
    let meeting = Meeting {
        policy,
        host,
        whose,
    };
    Ok(Fitting {
        inputs: match policy.fact(OBS_COLUMNS) {
            Some(columns) => meeting.table_inputs(&columns.0)?,
            None => meeting.network_inputs()?,
        },
        actions: meeting.actions()?,
    })
}

/// `load_dataset` reads a column of `yes` and `no` as numbers.
fn number_or_flag(label: &str) -> Option<f32> {
    label_number(label).or(flag_of(label).map(f32::from))
}

fn numbers(column: &ObsColumn) -> Option<Vec<f32>> {
    column
        .categories
        .iter()
        .map(|it| label_number(it))
        .collect()
}

fn names(columns: &[ObsColumn]) -> String {
    listed(&Vec::from_iter(columns.iter().map(|it| it.name.clone())))
}

fn refusal(message: String, help: impl Into<String>) -> Refusal {
    Refusal::new("policy", message, help)
}

/// The host's labels, and the place of each of the policy's actions among them.
type MatchedActions = (ActionLabels, Vec<Option<usize>>);

struct Meeting<'a> {
    policy: &'a Facts,
    host: &'a Facts,
    whose: &'a str,
}

impl Meeting<'_> {
    fn actions(&self) -> Result<Option<MatchedActions>, Refusal> {
        let own = self.policy.fact(ACTION_LABELS);
        let Some((own, hosts)) = own.zip(self.host.fact(ACTION_LABELS)) else {
            let widths = self
                .policy
                .fact(ACTION_WIDTH)
                .zip(self.host.fact(ACTION_WIDTH));
            if let Some((own, hosts)) = widths.filter(|(own, hosts)| own != hosts) {
                let message = format!(
                    "the policy's actions have {own} components, but {} have {hosts}",
                    self.whose
                );
                return Err(refusal(message, "give both the same actions"));
            }
            return Ok(None);
        };
        let is_table = self.policy.fact(OBS_COLUMNS).is_some();
        let has_names = is_table || self.policy.fact(ARE_LABELS_GIVEN) == Some(true);
        let are_all_own = hosts.0.iter().all(|it| place_of(it, &own.0).is_some());
        if !has_names && !are_all_own {
            let message = format!(
                "the policy numbers its actions from 0 to {}, but {} actions are {}",
                own.0.len() - 1,
                self.whose,
                listed(&hosts.0)
            );
            let help = format!(
                "give `load_policy` the action of each output, in the policy's order, such as `labels: {}`",
                listed(&hosts.0)
            );
            return Err(refusal(message, help));
        }
        let places = own.0.iter().map(|it| place_of(it, &hosts.0)).collect();
        Ok(Some((hosts, places)))
    }

    /// A host without names has columns of numbers.
    fn host_columns(&self) -> Vec<ObsColumn> {
        let nameless = ObsColumn {
            name: String::new(),
            categories: Vec::new(),
        };
        match self.host.fact(OBS_COLUMNS) {
            Some(columns) => columns.0,
            None => vec![nameless; self.host.fact(OBS_WIDTH).unwrap_or(0)],
        }
    }

    /// The number of a network's inputs shows which categories it takes one-hot.
    fn network_inputs(&self) -> Result<Vec<(usize, Feed)>, Refusal> {
        let width = self.policy.fact(OBS_WIDTH).unwrap_or(0);
        let columns = self.host_columns();
        if let [column] = &columns[..]
            && let Some(feed) = one_hot_state_number(column, width)
            && (self.policy.fact(ACTION_LABELS).is_some() || !column.categories.is_empty())
        {
            return Ok(vec![(0, feed)]);
        }
        let feeds = |is_one_hot: fn(&ObsColumn) -> bool| -> Vec<_> {
            let feeds = columns.iter().map(|it| network_feed(it, is_one_hot(it)));
            feeds.collect()
        };
        let width_of = |feeds: &[Feed]| feeds.iter().map(Feed::width).sum::<usize>();
        let ways = [
            feeds(|_| false),
            feeds(|column| numbers(column).is_none()),
            feeds(|_| true),
        ];
        let Some(feeds) = ways.iter().find(|feeds| width_of(feeds) == width) else {
            let mut message = format!(
                "the policy takes {width} inputs, but {} observations have {}",
                self.whose,
                columns.len()
            );
            if width_of(&ways[2]) > columns.len() {
                message += &format!(", or {} with one for each category", width_of(&ways[2]));
            }
            let help = "give `load_dataset` the policy's inputs as `columns: {obs: [...]}`, and the \
                        `categories` of each that it takes one-hot";
            return Err(refusal(message, help));
        };
        for (column, feed) in columns.iter().zip(feeds) {
            let needs_order = numbers(column).is_none() || feed.width() > 1;
            if needs_order && self.host.fact(ARE_CATEGORIES_GIVEN) != Some(true) {
                let message = format!(
                    "the policy is a network, and nothing shows how it numbers the categories of `{}`",
                    column.name
                );
                let help = format!(
                    "give `load_dataset` those of each column in the network's order, such as `categories: {{{}: {}}}`",
                    column.name,
                    listed(&column.categories)
                );
                return Err(refusal(message, help));
            }
        }
        Ok(feeds.iter().cloned().enumerate().collect())
    }

    fn table_inputs(&self, own: &[ObsColumn]) -> Result<Vec<(usize, Feed)>, Refusal> {
        let hosts = self.host_columns();
        let mut inputs = Vec::new();
        for (column, place) in own.iter().zip(self.table_places(own, &hosts)?) {
            inputs.push((place, self.table_feed(column, &hosts[place])?));
        }
        Ok(inputs)
    }

    /// Where the host has each of a table's columns. A lone column needs no name.
    fn table_places(&self, own: &[ObsColumn], hosts: &[ObsColumn]) -> Result<Vec<usize>, Refusal> {
        let is_nameless = hosts.iter().all(|column| column.name.is_empty());
        if own.len() == hosts.len() && (is_nameless || own.len() == 1) {
            return Ok((0..own.len()).collect());
        }
        let whose = self.whose;
        if is_nameless {
            let message = format!(
                "the policy's observations are {}, but {whose} have {} columns",
                names(own),
                hosts.len()
            );
            return Err(refusal(message, "give both the same observation columns"));
        }
        let find = |column: &ObsColumn, among: &[ObsColumn]| {
            let exact = among.iter().position(|it| it.name == column.name);
            let is_alike = |other: &ObsColumn| other.name.eq_ignore_ascii_case(&column.name);
            exact.or_else(|| among.iter().position(is_alike))
        };
        let help = format!("{whose} observations are {}", names(hosts));
        if let Some(missing) = hosts.iter().find(|column| find(column, own).is_none()) {
            let message = format!(
                "the policy has no column `{}`, only {}",
                missing.name,
                names(own)
            );
            let help = format!(
                "{help}. A table needs them all; give a rule that ignores some as a column of the logs, or as a Python function"
            );
            return Err(refusal(message, help));
        }
        let place = |column: &ObsColumn| {
            find(column, hosts).ok_or_else(|| {
                let name = &column.name;
                let message = format!(
                    "the policy has a column `{name}`, which is not among {whose} observations"
                );
                refusal(message, &*help)
            })
        };
        own.iter().map(place).collect()
    }

    /// A category that the table lacks becomes a value that it has no row for.
    fn table_feed(&self, own: &ObsColumn, host: &ObsColumn) -> Result<Feed, Refusal> {
        let whose = self.whose;
        let name = &own.name;
        let unknown = |category: &str, help: String| {
            refusal(
                format!("the policy has the unknown category `{category}` in `{name}`"),
                help,
            )
        };
        match (&own.categories[..], &host.categories[..]) {
            ([], []) => Ok(Feed::AsItIs),
            ([], hosts) => {
                let numbers = hosts.iter().map(|it| number_or_flag(it));
                if numbers.clone().all(|number| number.is_none()) {
                    let message = format!(
                        "the policy has numbers in `{name}`, but {whose} categories are {}",
                        listed(hosts)
                    );
                    return Err(refusal(message, "write the categories by their names"));
                }
                Ok(Feed::Numbers(
                    numbers.map(|it| it.unwrap_or(Feed::UNLISTED)).collect(),
                ))
            }
            (owns, []) => {
                let number = |category: &String| {
                    number_or_flag(category)
                        .ok_or_else(|| unknown(category, format!("{whose} `{name}` holds numbers")))
                };
                Ok(Feed::Places(
                    owns.iter().map(number).collect::<Result<_, _>>()?,
                ))
            }
            (owns, hosts) => {
                let places: Vec<_> = hosts.iter().map(|it| place_of(it, owns)).collect();
                // Rows for a category that happens not to be logged do no harm, unless they may be misspelt.
                if places.contains(&None)
                    && let Some(category) = owns.iter().find(|it| place_of(it, hosts).is_none())
                {
                    return Err(unknown(
                        category,
                        format!("{whose} categories are {}", listed(hosts)),
                    ));
                }
                let code =
                    |place: &Option<usize>| place.map_or(Feed::UNLISTED, |place| place as f32);
                Ok(Feed::Numbers(places.iter().map(code).collect()))
            }
        }
    }
}

/// As Stable-Baselines3 feeds a `Discrete` observation. The logs need not show every state.
fn one_hot_state_number(column: &ObsColumn, width: usize) -> Option<Feed> {
    let numbers = numbers(column).filter(|_| width > 1)?;
    if numbers.is_empty() {
        return Some(Feed::StateNumber(width));
    }
    let is_place = |number: &f32| number.fract() == 0.0 && (0.0..width as f32).contains(number);
    numbers.iter().all(is_place).then(|| Feed::OneHot {
        width,
        places: numbers.iter().map(|&number| number as usize).collect(),
    })
}

fn network_feed(column: &ObsColumn, is_one_hot: bool) -> Feed {
    let count = column.categories.len();
    match numbers(column) {
        _ if count == 0 => Feed::AsItIs,
        _ if is_one_hot => Feed::OneHot {
            width: count,
            places: (0..count).collect(),
        },
        Some(numbers) => Feed::Numbers(numbers),
        None => Feed::AsItIs,
    }
}
