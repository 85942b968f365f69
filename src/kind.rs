//! What a kind of stage implements. The engine and the stages know of each other only through this file.

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::Digest;
pub use crate::facts::Facts;
use crate::facts::{Fact, Known};

/// A kind of stage. The implementing type holds one instance's parameters.
///
/// Its JSON Schema checks manifests, so types, ranges, defaults and help are each declared once, on the fields.
/// Its serialised form goes into the key, nulls left out. So a parameter added later must serialise as null, or
/// not at all, for the value that gives the old behaviour.
pub trait Kind: Serialize + DeserializeOwned + JsonSchema + Send + Sync + 'static {
    const SIGNATURE: Signature;

    /// It reads its sources where they lie, and not from [`Host::source`]. So it runs where the manifest was read.
    /// Beside each source `NAME` it is given `NAME_as_written`, the manifest's own spelling of the path.
    const READS_IN_PLACE: bool = false;

    /// Refuses parameters that contradict each other, and gives equal meanings one spelling.
    fn settle(&mut self) -> Result<(), Refusal> {
        Ok(())
    }

    /// What this instance writes. Only a kind whose parameters name its files needs to say.
    fn products(&self) -> Products {
        Products::of(&Self::SIGNATURE)
    }

    /// What the result will be, or why these inputs do not belong together. It is asked once when the manifest
    /// is checked, and again before the job runs.
    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal>;

    /// What the user should know of this instance before it runs, such as the columns that an import ignores.
    /// `check` and `run` print each. `run` then leaves out a remark with the same text.
    fn notices(&self, _inputs: &Inputs) -> Vec<String> {
        Vec::new()
    }

    /// The versions of the code that this instance uses. A change to any of them reruns it.
    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)>;

    fn cost(&self, _inputs: &Inputs) -> Cost {
        Cost::default()
    }

    /// Writes the files of `products`, as a function of parameters and inputs alone.
    fn run(&self, job: &Job) -> Result<()>;

    /// Which other jobs this one can share a computation with, on this engine.
    fn together(&self, _inputs: &Inputs, _engine: &str) -> Option<Together> {
        None
    }

    /// Runs jobs of one [`Together::group`], with a result for each.
    fn run_together(jobs: &[(&Self, &Job)]) -> Vec<Result<()>> {
        jobs.iter().map(|(kind, job)| kind.run(job)).collect()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Together {
    pub group: Digest,
    /// For a job on the device, the bytes that it takes there, besides those of [`Cost::shared`].
    pub device_memory: Option<u64>,
}

pub struct Signature {
    pub name: &'static str,
    pub roles: &'static [Role],
    /// The parameters that name a file, a folder, or a list of them. Their content goes into the key in place of
    /// their path.
    pub sources: &'static [&'static str],
    /// What the result is called where another stage takes it: `policy`, `dataset`, …. [`ANY`] leaves it to
    /// [`Kind::products`].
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
    /// The kind shows these inputs to a reader, so it is given their [`Background`], which enters its key.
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

/// Axis names, with a value of each.
pub type Labels = BTreeMap<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    pub digest: Digest,
    pub size: u64,
}

/// The result of an instance. While a manifest is only checked it has no files, and its `id` stands for its recipe.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Artifact {
    /// The digest of what is passed on.
    pub id: Digest,
    pub facts: Facts,
    pub files: BTreeMap<String, StoredFile>,
    /// What its job said through [`Host::remark`]. They are no part of `id`, so a kind that writes its inputs'
    /// remarks into a file must take them from a [`Background`].
    pub remarks: Vec<String>,
}

impl Artifact {
    pub fn fact<T: std::str::FromStr>(&self, fact: Fact<T>) -> Option<T> {
        self.facts.fact(fact)
    }
}

/// Something that qualifies the results of a stage, or of some of its instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remark {
    pub stage: String,
    /// Whose results, in words: `q`, `q [seed=0]`, or `q [seed=0] and 2 more`.
    pub about: String,
    pub text: String,
}

impl std::fmt::Display for Remark {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}: {}", self.about, self.text)
    }
}

/// What a reader must know of the inputs in one role, and their files do not say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Background {
    /// On the inputs, and on all that they were made from.
    pub remarks: Vec<Remark>,
    /// Each of their axes that is not all numbers, with its labels in the manifest's order.
    pub text_axes: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug)]
pub struct Input {
    pub role: Arc<str>,
    /// The values of the pooled axes, for a member of a group.
    pub labels: Labels,
    pub products: Arc<Products>,
    pub artifact: Arc<Artifact>,
    /// For a role that [is shown](Role::is_shown), its first member carries this for all.
    pub background: Option<Arc<Background>>,
}

/// An instance's inputs, role by role.
#[derive(Clone, Debug, Default)]
pub struct Inputs(pub Vec<Input>);

impl Inputs {
    pub fn group(&self, role: &str) -> impl Iterator<Item = &Input> {
        self.0.iter().filter(move |input| &*input.role == role)
    }

    pub fn background(&self, role: &str) -> Option<&Background> {
        self.group(role).next()?.background.as_deref()
    }

    pub fn optional(&self, role: &str) -> Option<&Artifact> {
        self.group(role).next().map(|input| &*input.artifact)
    }

    /// # Panics
    /// If the signature does not require this role.
    pub fn get(&self, role: &str) -> &Artifact {
        self.optional(role)
            .unwrap_or_else(|| panic!("`{role}` is not a required input"))
    }
}

/// Why an instance must not run.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The parameter or role to point at, or a path into one: `figures.curves.y`.
    pub field: String,
    pub message: String,
    pub help: String,
}

impl std::error::Error for Refusal {}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.help.as_str() {
            "" => formatter.write_str(&self.message),
            help => write!(formatter, "{}; {help}", self.message),
        }
    }
}

impl Refusal {
    pub fn new(
        field: impl Into<String>,
        message: impl Into<String>,
        help: impl Into<String>,
    ) -> Self {
        Self {
            field: field.into(),
            message: message.into(),
            help: help.into(),
        }
    }
}

/// A rough estimate, for ordering jobs and keeping them within memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cost {
    /// On one core.
    pub seconds: f64,
    pub memory: u64,
    /// Data that jobs with the same digest load once between them, and its size. Such jobs run together.
    pub shared: Option<(Digest, u64)>,
}

impl Default for Cost {
    fn default() -> Self {
        Self {
            seconds: 0.01,
            memory: 16 << 20,
            shared: None,
        }
    }
}

/// The error with which a job stops when it is asked to.
#[derive(Debug)]
pub struct Interrupted;

impl std::error::Error for Interrupted {}

impl std::fmt::Display for Interrupted {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("interrupted")
    }
}

pub type Shared = Arc<dyn Any + Send + Sync>;

/// Environment variables, by name.
pub type Environment = BTreeMap<OsString, OsString>;

/// What a running job may ask of whatever executes it.
pub trait Host: Sync {
    fn path(&self, file: &StoredFile) -> PathBuf;
    /// A private copy of the file or folder that a parameter names, as it was when the key was made. For a list,
    /// it is a folder that holds each item under its path as written.
    fn source(&self, parameter: &str) -> Result<PathBuf>;
    /// A new, empty folder, which goes when the job ends.
    fn scratch(&self) -> Result<PathBuf>;
    /// The variables of the process that runs the job. They are in no key, so a result must not depend on them.
    fn environment(&self) -> &Environment;
    /// Adds to the log that is kept if the job fails.
    fn log(&self, text: &str);
    /// Opens one of the products.
    fn create(&self, name: &str) -> Result<Box<dyn Write + Send + '_>>;
    /// Fails with [`Interrupted`] when the job should stop.
    fn progress(&self, done: usize, total: usize) -> Result<()>;
    /// True now and then, and before an interruption. Ask before `progress`.
    fn checkpoint_due(&self) -> bool;
    /// Replaces one named part of the checkpoint, whole or not at all.
    fn save_checkpoint(&self, part: &str, bytes: &[u8]) -> Result<()>;
    /// What a job with the same key saved, if it is intact.
    fn load_checkpoint(&self, part: &str) -> Result<Option<Vec<u8>>>;
    fn drop_checkpoint(&self, part: &str) -> Result<()>;
    /// The data that [`Cost::shared`] announced. Only the first job to ask calls `load`.
    fn shared(&self, load: &dyn Fn() -> Result<Shared>) -> Result<Shared>;
    /// Adds to the record. It is no part of the artifact.
    fn note(&self, name: &str, text: String);
    /// Adds something that whoever reads the result must know. It stays with the result, in [`Artifact::remarks`].
    fn remark(&self, text: String);
}

pub struct Job<'a> {
    pub inputs: &'a Inputs,
    /// What `describe` answered for these inputs.
    pub facts: &'a Facts,
    /// The value of `--engine`.
    pub engine: &'a str,
    pub host: &'a dyn Host,
}

impl Job<'_> {
    pub fn path(&self, artifact: &Artifact, file: &str) -> Result<PathBuf> {
        Ok(self.host.path(
            artifact
                .files
                .get(file)
                .with_context(|| format!("an input lacks {file}"))?,
        ))
    }

    pub fn input(&self, role: &str, file: &str) -> Result<PathBuf> {
        self.path(self.inputs.get(role), file)
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        Ok(self.host.create(name)?.write_all(bytes)?)
    }
}

/// A [`Kind`]'s instance, with its type forgotten.
pub trait Work: Any + Send + Sync {
    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal>;
    fn notices(&self, inputs: &Inputs) -> Vec<String>;
    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)>;
    fn cost(&self, inputs: &Inputs) -> Cost;
    fn together(&self, inputs: &Inputs, engine: &str) -> Option<Together>;
    /// One job, or several of a group. They are all of this one's kind.
    fn run(&self, jobs: &[(&dyn Work, &Job)]) -> Vec<Result<()>>;
}

struct Erased<K>(K);

impl<K: Kind> Work for Erased<K> {
    fn describe(&self, inputs: &Inputs) -> Result<Facts, Refusal> {
        self.0.describe(inputs)
    }
    fn notices(&self, inputs: &Inputs) -> Vec<String> {
        self.0.notices(inputs)
    }
    fn code(&self, inputs: &Inputs) -> Vec<(&'static str, String)> {
        self.0.code(inputs)
    }
    fn cost(&self, inputs: &Inputs) -> Cost {
        self.0.cost(inputs)
    }
    fn together(&self, inputs: &Inputs, engine: &str) -> Option<Together> {
        self.0.together(inputs, engine)
    }
    fn run(&self, jobs: &[(&dyn Work, &Job)]) -> Vec<Result<()>> {
        let mut typed = Vec::new();
        for &(work, job) in jobs {
            let erased = (work as &dyn Any).downcast_ref::<Self>();
            typed.push((&erased.expect("a group is of one kind").0, job));
        }
        K::run_together(&typed)
    }
}

/// One instance's parameters, both typed and as plain data with every default filled in.
pub struct Params {
    pub work: Box<dyn Work>,
    pub values: Value,
    /// What was parsed, for another process to parse again.
    pub given: Value,
    pub products: Arc<Products>,
}

/// An entry in the list of kinds that the engine is given.
pub struct Registration {
    pub signature: Signature,
    /// The JSON Schema of the parameters, without references.
    pub schema: Value,
    pub reads_in_place: bool,
    pub parse: fn(Value) -> Result<Params, Refusal>,
}

impl Registration {
    pub fn of<K: Kind>() -> Self {
        Self {
            signature: K::SIGNATURE,
            schema: schema_of::<K>(),
            reads_in_place: K::READS_IN_PLACE,
            parse: parse::<K>,
        }
    }
}

fn parse<K: Kind>(given: Value) -> Result<Params, Refusal> {
    let refusal = |error: serde_json::Error| Refusal::new("", error.to_string(), "");
    let mut kind: K = serde_json::from_value(given.clone()).map_err(refusal)?;
    kind.settle()?;
    Ok(Params {
        values: serde_json::to_value(&kind).map_err(refusal)?,
        given,
        products: Arc::new(kind.products()),
        work: Box::new(Erased(kind)),
    })
}

/// A type's JSON Schema, without references.
pub fn schema_of<T: JsonSchema>() -> Value {
    SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}
