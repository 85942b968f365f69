//! What a kind takes and what it writes.

pub struct Signature {
    pub name: &'static str,
    pub roles: &'static [Role],
    /// The parameters that name a file, a folder, or a list of them. Their content goes into the key in place of
    /// their path.
    pub sources: &'static [&'static str],
    /// What the result is called where another stage takes it: `policy`, `dataset`, …. [`ANY`] leaves it to
    /// `Kind::products`.
    pub makes: &'static str,
    pub outputs: &'static [Output],
}

/// In [`Signature::makes`] and [`Role::takes`]: no particular sort of result.
pub const ANY: &str = "";

/// The result of one instance. All instances of a stage agree on `makes`.
#[derive(Clone, Debug)]
pub struct Products {
    pub kind: &'static str,
    pub makes: String,
    /// Some or all of the signature's, in its order.
    pub outputs: Vec<Output>,
    /// Further files, whose names come from the parameters. They are passed on.
    pub named: Vec<String>,
}

impl Products {
    pub fn of(signature: &Signature) -> Self {
        Self {
            kind: signature.name,
            makes: signature.makes.into(),
            outputs: signature.outputs.to_vec(),
            named: Vec::new(),
        }
    }

    /// Each file's name, and whether it is passed on.
    pub fn files(&self) -> impl Iterator<Item = (&str, bool)> {
        let outputs = self
            .outputs
            .iter()
            .map(|output| (output.name, output.passed_on));
        outputs.chain(self.named.iter().map(|name| (name.as_str(), true)))
    }

    /// The table of this name, with or without `.parquet`, or else the first.
    pub fn table(&self, name: Option<&str>) -> Option<(&str, Output)> {
        self.tables().find(|(own, _)| {
            name.is_none_or(|name| *own == name || own.strip_suffix(".parquet") == Some(name))
        })
    }

    /// Those among `named` come last, and their columns are not known before they are written.
    pub fn tables(&self) -> impl Iterator<Item = (&str, Output)> {
        let known = self
            .outputs
            .iter()
            .filter(|output| !output.columns.is_empty())
            .map(|it| (it.name, *it));
        let named = self.named.iter().filter(|name| name.ends_with(".parquet"));
        known.chain(named.map(|name| (name.as_str(), Output::file(""))))
    }
}

/// A place for an input.
pub struct Role {
    pub name: &'static str,
    pub takes: &'static str,
    pub help: &'static str,
    pub optional: bool,
    pub place: Place,
    pub gathers: Gathers,
    /// A parameter that names further axes to pool, besides those in `over`.
    pub also_over: Option<&'static str>,
    /// The kind shows these inputs to a reader, so it is given their `Background`, which enters its key.
    pub is_shown: bool,
    /// Within one stage, inputs that agree on these facts must be one and the same artifact.
    pub varies_only_with: &'static [&'static str],
}

/// Where a manifest writes a role's inputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// `policy: STAGE`
    Key,
    /// `inputs: {NAME: STAGE, …}`. Each fills the role `inputs.NAME`.
    Map,
    /// `figures: {NAME: {from: STAGE, …}, …}`. Each fills the role `figures.NAME`, and the rest is a parameter.
    Within(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Gathers {
    Nothing,
    /// The axes in the stage's `over`. The first such role must have them all. Members come sorted by their labels.
    Over,
    /// The same, but `over` may be left out.
    OverIfGiven,
    /// Every axis that no parameter names. Members come in the manifest's order, which so enters the key.
    Everything,
}

impl Gathers {
    pub fn reads_over(self) -> bool {
        matches!(self, Self::Over | Self::OverIfGiven)
    }
}

impl Role {
    pub const fn new(name: &'static str, takes: &'static str, help: &'static str) -> Self {
        Self {
            name,
            takes,
            help,
            optional: false,
            place: Place::Key,
            gathers: Gathers::Nothing,
            also_over: None,
            is_shown: false,
            varies_only_with: &[],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Output {
    pub name: &'static str,
    /// Whether later stages can read it. A log that changes alone reruns nothing.
    pub passed_on: bool,
    /// For a table, the name, type and meaning of each column.
    pub columns: &'static [[&'static str; 3]],
    /// The columns that `run` prints when it ends, if any.
    pub headline: &'static [&'static str],
    /// Further ones, which it leaves out where they are null throughout.
    pub headline_if_any: &'static [&'static str],
    /// A boolean column that picks the rows for that, and the column that tells those from the others.
    pub headline_rows: Option<(&'static str, &'static str)>,
    /// In front of `columns` it has one for each axis that it pools.
    pub has_labels: bool,
    /// Its rows merely follow those labels, and are no ranking. A reader gets them in the manifest's order.
    pub in_label_order: bool,
}

impl Output {
    pub const fn file(name: &'static str) -> Self {
        Self::table(name, &[])
    }

    pub const fn table(name: &'static str, columns: &'static [[&'static str; 3]]) -> Self {
        Self {
            name,
            passed_on: true,
            columns,
            headline: &[],
            headline_if_any: &[],
            headline_rows: None,
            has_labels: false,
            in_label_order: false,
        }
    }
}
