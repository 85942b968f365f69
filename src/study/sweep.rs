//! One file of each instance of a stage. If it is a table, they read as one, with a typed column for each axis.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use serde_json::json;

use super::loaded::Study;
use crate::engine::{Artifacts, background};
use crate::facts::Facts;
use crate::formats::Metadata;
use crate::formats::import::dataset::Vocabulary;
use crate::formats::table::{self, Table};
use crate::formats::transitions;
use crate::kind::{Artifact, Output, Remark, StoredFile};
use crate::manifest::{Axis, Error, Row, Stage};
use crate::parallel::{self, on_all_cores};
use crate::spelling::suggest;

/// The key of a table's metadata under which its remarks stand, as a JSON list of texts.
pub(super) const REMARKS: &str = "remarks";

/// So many instances' files are read side by side, if they have no more bytes than this.
const FILES_AT_ONCE: usize = 64;
const SMALL_FILE: u64 = 256 << 10;

/// Which part of a stage's results. The default is its first table, of all instances.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// A table's name can go without `.parquet`.
    pub file: Option<String>,
    /// Axes by name, each with one label or several with commas between them.
    pub filters: Vec<(String, String)>,
}

pub struct Sweep<'a> {
    study: &'a Study<'a>,
    pub stage: &'a Stage<'a>,
    pub file: &'a str,
    pub output: Output,
    artifacts: Arc<Artifacts>,
    pub(super) members: Vec<Member<'a>>,
    /// Of the stage's axes.
    label_types: Vec<DataType>,
    /// Instances that were asked for and have no result.
    pub missing: usize,
}

/// An instance that has the file.
pub(super) struct Member<'a> {
    pub row: &'a Row,
    file: StoredFile,
}

type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + Send + 'a>;

impl Study<'_> {
    /// The first table of a stage that has run to its end. See [`Sweep::table`].
    pub fn table(&self, stage: &str) -> Result<RecordBatch> {
        self.sweep(stage, &Query::default())?.table()
    }

    /// What is stored of one of a stage's tables, which must be something.
    pub fn sweep(&self, stage: &str, query: &Query) -> Result<Sweep<'_>> {
        let stage = self.stage_named(stage)?;
        let name = &stage.name;
        if let Some((file, output)) = stage.products.table(query.file.as_deref()) {
            return self.stored(stage, file, output, &query.filters);
        }
        let error = match &query.file {
            Some(file) => Error::unplaced(
                format!("the stage `{name}` has no table {file}"),
                suggest(file, stage.products.files().map(|(name, _)| name)),
            ),
            None => Error::unplaced(
                format!("the stage `{name}` writes no table"),
                "to get one of its files, use `trustbell export` with `-o FILE`",
            ),
        };
        Err(error.into())
    }

    /// The same for a file of any sort, to be read through [`Sweep::paths`].
    pub fn files(
        &self,
        stage: &str,
        file: &str,
        filters: &[(String, String)],
    ) -> Result<Sweep<'_>> {
        let stage = self.stage_named(stage)?;
        let names = || stage.products.files().map(|(name, _)| name);
        let Some(file) = names().find(|name| *name == file) else {
            let message = format!("the stage `{}` has no file {file}", stage.name);
            return Err(Error::unplaced(message, suggest(file, names())).into());
        };
        self.stored(stage, file, Output::file(""), filters)
    }

    pub(super) fn stage_named(&self, name: &str) -> Result<&Stage<'_>, Error> {
        let manifest = self.manifest();
        Ok(&manifest.stages[manifest.stage_named(name)?.0])
    }

    fn stored<'a>(
        &'a self,
        stage: &'a Stage<'a>,
        file: &'a str,
        output: Output,
        filters: &[(String, String)],
    ) -> Result<Sweep<'a>> {
        let name = &stage.name;
        let filter = self.manifest().filter(filters)?;
        if let Some(axis) = filter.axes().find(|&axis| !stage.varies_over(axis)) {
            let axis = &self.manifest().axes[axis].name;
            let message = format!("the stage `{name}` does not vary over `{axis}`");
            return Err(
                Error::unplaced(message, format!("leave out the filter on `{axis}`")).into(),
            );
        }
        let passes = |row: &Row| filter.judge(&row.point) != Some(false);
        let wanted = stage.rows.iter().filter(|row| passes(row));
        let lineage = background::lineage(self.manifest(), wanted.map(|row| row.instance));
        let (_, artifacts) = on_all_cores(|| {
            Ok(self
                .plan
                .stored_among(&self.store, |id| lineage.contains(&id))?)
        })?;
        let sweep = Sweep::new(self, stage, file, output, Arc::new(artifacts), passes);
        ensure!(
            sweep.instances() > 0,
            "`{name}` has no such results yet: `trustbell run` makes them"
        );
        Ok(sweep)
    }
}

impl<'a> Sweep<'a> {
    pub(super) fn new(
        study: &'a Study<'a>,
        stage: &'a Stage<'a>,
        file: &'a str,
        output: Output,
        artifacts: Arc<Artifacts>,
        is_wanted: impl Fn(&Row) -> bool,
    ) -> Self {
        let mut members = Vec::new();
        let mut missing = 0;
        for row in stage.rows.iter().filter(|row| is_wanted(row)) {
            let artifact = artifacts[row.instance.0].as_ref();
            match artifact.and_then(|artifact| artifact.files.get(file)) {
                Some(&file) => members.push(Member { row, file }),
                None => missing += 1,
            }
        }
        let axes = stage
            .axes
            .iter()
            .map(|(axis, _)| &study.manifest().axes[*axis]);
        let label_types = axes.map(|axis| table::label_type(axis.labels())).collect();
        Self {
            study,
            stage,
            file,
            output,
            artifacts,
            members,
            label_types,
            missing,
        }
    }

    pub fn instances(&self) -> usize {
        self.members.len()
    }

    /// What qualifies these results: the remarks on them, and on all that they were made from.
    pub fn remarks(&self) -> Vec<Remark> {
        self.remarks_on(&self.members)
    }

    pub(super) fn remarks_on(&self, members: &[Member]) -> Vec<Remark> {
        let manifest = self.study.manifest();
        let lineage = background::lineage(manifest, members.iter().map(|it| it.row.instance));
        background::remarks(manifest, &self.artifacts, lineage)
    }

    pub(super) fn metadata(&self) -> Result<Metadata> {
        let remarks: Vec<_> = self.remarks().iter().map(Remark::to_string).collect();
        let mut metadata = self
            .members
            .first()
            .map(|it| self.labels_of(it))
            .unwrap_or_default();
        ensure!(
            self.members
                .iter()
                .all(|member| self.labels_of(member) == metadata),
            "these instances have different actions or categories, so their numbers fit no one table: pick some with \
             --where, export CSV, or give each `load_dataset` the same `actions` and `categories`"
        );
        if !remarks.is_empty() {
            metadata.insert(REMARKS.into(), json!(remarks).to_string());
        }
        Ok(metadata)
    }

    /// The facts that say what the numbers in a table of transitions stand for, if any stand for labels.
    pub(super) fn labels_of(&self, member: &Member) -> Facts {
        let artifact = self.artifacts[member.row.instance.0].as_ref();
        let mut known = artifact.map(|it| it.facts.clone()).unwrap_or_default();
        let has_labels =
            self.output.columns == transitions::COLUMNS && !Vocabulary::of_facts(&known).is_empty();
        known.retain(|name, _| has_labels && Vocabulary::FACTS.contains(&name.as_str()));
        known
    }

    /// Removes any file that is damaged.
    pub(super) fn is_intact(&self) -> Result<bool> {
        let mut is_intact = true;
        for member in &self.members {
            is_intact &= self.study.store.confirm(member.file.digest)?;
        }
        Ok(is_intact)
    }

    pub(super) fn ensure_complete(&self) -> Result<()> {
        let plural = if self.missing == 1 { "" } else { "s" };
        ensure!(
            self.missing == 0,
            "the sweep lacks {} instance{plural}: run it to its end, or pick a finished part with --where",
            self.missing
        );
        Ok(())
    }

    /// Where each instance's file lies in the store. Each is hashed first.
    pub fn paths(&self) -> Result<Vec<PathBuf>> {
        self.members
            .iter()
            .map(|member| self.path(member))
            .collect()
    }

    /// The one instance that the filters left, and where its file lies.
    pub fn only(&self) -> Result<(&Artifact, PathBuf)> {
        let ([member], 0) = (&self.members[..], self.missing) else {
            let axes: Vec<_> = self
                .study
                .manifest()
                .axes_of(self.stage)
                .map(|(axis, _)| axis)
                .collect();
            let count = self.instances() + self.missing;
            let message = format!("this fits {count} instances of `{}`", self.stage.name);
            let help = format!("choose one value of each axis: {}", axes.join(", "));
            return Err(Error::unplaced(message, help).into());
        };
        let artifact = self.artifacts[member.row.instance.0].as_ref();
        Ok((artifact.context("it has no result")?, self.path(member)?))
    }

    fn path(&self, member: &Member) -> Result<PathBuf> {
        ensure!(
            self.study.store.confirm(member.file.digest)?,
            "{} of {} was damaged and has been removed: run again to rebuild it",
            self.file,
            self.study.manifest().name_of(member.row.instance)
        );
        Ok(self.study.store.path(&member.file))
    }

    /// All rows at once, or an error if an instance is missing. The schema's metadata has any `remarks`.
    pub fn table(&self) -> Result<RecordBatch> {
        self.ensure_complete()?;
        let batches: Vec<_> = on_all_cores(|| self.batches().collect())?;
        let first = batches.first().context("the sweep has no instances")?;
        for batch in &batches {
            ensure_same_columns(first, batch)?;
        }
        let schema = first
            .schema()
            .as_ref()
            .clone()
            .with_metadata(self.metadata()?);
        Ok(concat_batches(&Arc::new(schema), &batches)?)
    }

    /// The rows that there are, a few at a time, with the axes in front. Each instance gives at least one batch.
    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.batches_with_members().map(|(_, batch)| batch)
    }

    pub(super) fn batches_with_members(
        &self,
    ) -> impl Iterator<Item = (&Member<'a>, Result<RecordBatch>)> {
        let batches_of = |member| -> Batches {
            self.batches_of(member)
                .unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        };
        let members = self.members.chunks(FILES_AT_ONCE).flat_map(move |members| {
            parallel::map(members.iter().collect(), |member| {
                let is_small = member.file.size <= SMALL_FILE;
                let whole = is_small.then(|| batches_of(member).collect::<Vec<_>>());
                (member, whole)
            })
        });
        members.flat_map(move |(member, whole)| {
            let batches: Batches = match whole {
                Some(batches) => Box::new(batches.into_iter()),
                None => batches_of(member),
            };
            batches.map(move |batch| (member, batch))
        })
    }

    fn batches_of<'b>(&'b self, member: &'b Member) -> Result<Batches<'b>> {
        let table = Table::open(&self.path(member)?)?;
        if table.rows() > 0 && !self.output.in_label_order {
            let batches = table.batches()?;
            return Ok(Box::new(
                batches.map(|batch| self.with_axes(member.row, &batch?)),
            ));
        }
        let schema = table.schema();
        let batches = table.batches()?.collect::<Result<Vec<_>, _>>()?;
        let mut whole = concat_batches(&schema, &batches)?;
        if self.output.in_label_order {
            let pooled = whole.num_columns() - self.output.columns.len();
            whole = in_manifest_order(&whole, pooled, &self.study.manifest().axes)?;
        }
        Ok(Box::new(std::iter::once(
            self.with_axes(member.row, &whole),
        )))
    }

    fn with_axes(&self, row: &Row, batch: &RecordBatch) -> Result<RecordBatch> {
        let labels = self.study.manifest().labels(self.stage, &row.point);
        let mut columns = Vec::new();
        for ((axis, label), kind) in labels.into_iter().zip(&self.label_types) {
            let repeated = std::iter::repeat_n(label, batch.num_rows());
            columns.push((axis, table::label_array(repeated, kind)));
        }
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            columns.push((field.name(), column.clone()));
        }
        table::batch(columns)
    }
}

pub(super) fn ensure_same_columns(first: &RecordBatch, other: &RecordBatch) -> Result<()> {
    ensure!(
        first.schema() == other.schema(),
        "these instances have different columns, or vectors of different widths, so they fit no one table: pick \
         some with --where"
    );
    Ok(())
}

/// Sorts a table by its first `pooled` columns, each in the order of its axis. A stored table has them sorted as
/// text, so that its bytes do not depend on that order.
fn in_manifest_order(batch: &RecordBatch, pooled: usize, axes: &[Axis]) -> Result<RecordBatch> {
    let mut positions = vec![Vec::new(); batch.num_rows()];
    for axis in axes {
        if let Some((index, _)) = batch.schema().column_with_name(&axis.name)
            && index < pooled
        {
            for (row, of_row) in positions.iter_mut().enumerate() {
                of_row.push(position(axis, batch.column(index), row)?);
            }
        }
    }
    let mut rows: Vec<_> = (0..batch.num_rows()).collect();
    rows.sort_by_key(|&row| &positions[row]);
    let order = UInt64Array::from_iter_values(rows.into_iter().map(|row| row as u64));
    Ok(take_record_batch(batch, &order)?)
}

/// Where a cell's label stands on its axis. Null comes last.
fn position(axis: &Axis, column: &ArrayRef, row: usize) -> Result<u32> {
    let text = array_value_to_string(column, row)?;
    Ok(axis.find_respelled(&text).unwrap_or(u32::MAX))
}
