//! What a manifest says of a figure or a table.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where several value columns are shown, this stands for which one it is.
pub const METRIC: &str = "metric";

/// What to print in place of a column, an axis or one of its values.
pub type Wording = BTreeMap<String, String>;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Names {
    One(String),
    Many(Vec<String>),
}

impl Default for Names {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl Names {
    pub fn all(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.all().iter().any(|it| it == name)
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Scalar {
    Flag(bool),
    Number(f64),
    Text(String),
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Wanted {
    One(Scalar),
    Many(Vec<Scalar>),
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Clip {
    Above(f64),
    Outside([f64; 2]),
}

impl Clip {
    pub fn limits(self) -> [f64; 2] {
        match self {
            Self::Above(high) => [f64::NEG_INFINITY, high],
            Self::Outside(limits) => limits,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Spread {
    #[default]
    Std,
    Ci,
    Range,
    None,
}

/// What figures and tables have in common.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Layout {
    /// The heading. By default, it says what is shown.
    #[serde(default)]
    pub title: Option<String>,
    /// Text to go below it.
    #[serde(default)]
    pub caption: Option<String>,
    /// Which of the stage's tables to read. By default, its first.
    #[serde(default)]
    pub file: Option<String>,
    /// Keeps only rows with these values, by column: `{x: bellman_mse}`.
    #[serde(default)]
    pub only: BTreeMap<String, Wanted>,
    /// The axes or columns that go down the page.
    #[serde(default)]
    pub rows: Names,
    /// Those that go across it.
    #[serde(default)]
    pub columns: Names,
    /// Those that are pooled.
    #[serde(default)]
    pub over: Names,
    /// Around a pooled mean: the standard deviation (`std`), its 95% interval (`ci`), the `range`, or `none`.
    #[serde(default)]
    pub spread: Spread,
    /// Two columns that hold a single value's own interval, to show in place of the spread.
    #[serde(default)]
    pub interval: Option<[String; 2]>,
    /// Limits by column, for each value before pooling: an upper one, or `[low, high]`.
    #[serde(default)]
    pub clip: BTreeMap<String, Clip>,
}

impl Layout {
    /// Where a column is clipped. A side without a limit is infinite.
    pub fn limits(&self, column: &str) -> [f64; 2] {
        self.clip
            .get(column)
            .map_or([f64::NEG_INFINITY, f64::INFINITY], |clip| clip.limits())
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Draw {
    Lines,
    Bars,
    Points,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Values {
    Columns(Names),
    ByColor(BTreeMap<String, String>),
}

impl Values {
    pub fn columns(&self) -> Vec<&String> {
        match self {
            Self::Columns(names) => names.all().iter().collect(),
            Self::ByColor(columns) => columns.values().collect(),
        }
    }

    pub fn are_several(&self) -> bool {
        matches!(self, Self::Columns(names) if names.all().len() > 1)
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReferenceLine {
    /// An upright line at this value.
    #[serde(default)]
    pub x: Option<f64>,
    /// A level line at this value.
    #[serde(default)]
    pub y: Option<f64>,
    /// The line on which y equals x.
    #[serde(default)]
    pub diagonal: bool,
    /// Text beside it.
    #[serde(default)]
    pub label: Option<String>,
    /// Draws it only in the panels of this column of the figure's `y`.
    #[serde(default)]
    pub of: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    /// The heading of its values.
    #[serde(default = "values_title")]
    pub title: String,
}

fn values_title() -> String {
    "What each policy is worth".into()
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Figure {
    /// Curves with bands, bars with error bars, or a point for every row.
    pub draw: Draw,
    /// The axis or column that runs across each panel.
    pub x: String,
    /// The column that runs up it, a list of them, or a column for each value of `color`.
    pub y: Values,
    /// The axes or columns that colours tell apart.
    #[serde(default)]
    pub color: Names,
    /// Which of `x` and the columns of `y` have a logarithmic scale.
    #[serde(default)]
    pub log: Names,
    /// Gives all panels of a column of `y` one scale.
    #[serde(default)]
    pub share_y: bool,
    /// The label of the y scale. By default, the column's.
    #[serde(default)]
    pub y_label: Option<String>,
    /// The whole figure's `[width, height]` in inches. By default, it grows with its panels.
    #[serde(default)]
    #[schemars(inner(range(min = 1, max = 100)))]
    pub size: Option<[f64; 2]>,
    /// Dashed lines to compare with, such as `[{y: 0}, {x: 1000, label: warm-up}, {diagonal: true}]`.
    #[serde(default)]
    pub reference_lines: Vec<ReferenceLine>,
    #[serde(flatten)]
    pub layout: Layout,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Table {
    /// The column to print, or a list of them.
    pub value: Names,
    /// Decimal places. By default, 2 for a shaded table and four significant digits otherwise.
    #[serde(default)]
    #[schemars(range(max = 12))]
    pub decimals: Option<usize>,
    /// Colours cells from blue at −1 to orange at 1. By default, correlations are shaded.
    #[serde(default)]
    pub shade: Option<bool>,
    #[serde(flatten)]
    pub layout: Layout,
}

/// A figure or a table, as far as sorting rows into cells goes.
pub struct Arrangement<'a> {
    pub layout: &'a Layout,
    pub values: Values,
    pub rows: Vec<String>,
    pub columns: Vec<String>,
    pub color: &'a [String],
    pub x: &'a [String],
    /// Every row stays a point of its own.
    pub scatters: bool,
}

impl<'a> Arrangement<'a> {
    fn new(layout: &'a Layout, values: Values) -> Self {
        Self {
            layout,
            values,
            rows: layout.rows.all().to_vec(),
            columns: layout.columns.all().to_vec(),
            color: &[],
            x: &[],
            scatters: false,
        }
    }

    /// Each axis or column that has a place, and the key that gives it that place.
    pub fn placed(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let places = [
            ("rows", &self.rows[..]),
            ("columns", &self.columns),
            ("color", self.color),
            ("x", self.x),
            ("over", self.layout.over.all()),
        ];
        places
            .into_iter()
            .flat_map(|(key, names)| names.iter().map(move |name| (key, name)))
    }

    pub fn places(&self, name: &str) -> bool {
        self.placed().any(|(_, placed)| placed == name)
    }

    /// Whether this name says which column is shown, and is no column itself.
    pub fn is_metric(&self, name: &str) -> bool {
        name == METRIC && self.values.are_several()
    }

    fn needs_metric(&self) -> bool {
        self.values.are_several() && !self.places(METRIC)
    }
}

impl Figure {
    pub fn arrangement(&self) -> Arrangement<'_> {
        let mut arrangement = Arrangement {
            color: self.color.all(),
            x: std::slice::from_ref(&self.x),
            scatters: self.draw == Draw::Points,
            ..Arrangement::new(&self.layout, self.y.clone())
        };
        if arrangement.needs_metric() {
            arrangement.rows.push(METRIC.into());
        }
        arrangement
    }
}

impl Table {
    pub fn arrangement(&self) -> Arrangement<'_> {
        let mut arrangement = Arrangement::new(&self.layout, Values::Columns(self.value.clone()));
        if arrangement.needs_metric() {
            arrangement.columns.push(METRIC.into());
        }
        arrangement
    }
}
