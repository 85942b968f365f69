//! `show`, and what `export` shares with it: a stage's tables as one, with a typed column for each axis.

use anyhow::{Result, bail, ensure};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Float64Type};
use arrow::util::display::array_value_to_string;

use super::arguments::TableArguments;
use super::progress::say;
use super::{SUCCESS, bad_call, text};
use crate::engine::{Artifacts, Plan};
use crate::formats::table::{self, Table};
use crate::kind::{Output, Products, StoredFile};
use crate::manifest::{Manifest, Row, Stage};
use crate::spelling::suggest;
use crate::store::Store;

pub struct Sweep<'a> {
    manifest: &'a Manifest<'a>,
    stage: &'a Stage<'a>,
    pub file: &'a str,
    output: Output,
    store: &'a Store,
    pub files: Vec<(&'a Row, StoredFile)>,
    /// Instances that were asked for and have no result.
    pub missing: usize,
}

impl<'a> Sweep<'a> {
    pub fn new(
        manifest: &'a Manifest<'a>,
        stage: &'a Stage<'a>,
        (file, output): (&'a str, Output),
        store: &'a Store,
        artifacts: &Artifacts,
        wanted: impl Fn(&Row) -> bool,
    ) -> Self {
        let rows: Vec<_> = stage.rows.iter().filter(|row| wanted(row)).collect();
        let files = rows
            .iter()
            .filter_map(|&row| Some((row, *artifacts[row.instance.0].as_ref()?.files.get(file)?)));
        let files: Vec<_> = files.collect();
        Self {
            manifest,
            stage,
            file,
            output,
            store,
            missing: rows.len() - files.len(),
            files,
        }
    }

    pub fn requested(
        plan: &Plan<'a>,
        store: &'a Store,
        arguments: &TableArguments,
        find: impl for<'p> Fn(&'p Products, Option<&str>) -> Option<(&'p str, Output)>,
    ) -> Result<Self> {
        let manifest = plan.manifest;
        let stage = &manifest.stages[manifest.stage_named(&arguments.stage)?.0];
        let asked = arguments.file.as_deref();
        let Some(output) = find(&stage.products, asked) else {
            let Some(file) = asked else {
                let help = "its files are in the view, and `export` copies one";
                return Err(bad_call(
                    format!("the stage `{}` writes no table", stage.name),
                    help,
                ));
            };
            let help = suggest(file, stage.products.files().map(|(name, _)| name));
            return Err(bad_call(
                format!("the stage `{}` has no table {file}", stage.name),
                help,
            ));
        };
        let filter = manifest.filter(&arguments.filters)?;
        if let Some(axis) = filter
            .axes()
            .find(|axis| stage.axes.iter().all(|(own, _)| own != axis))
        {
            return Err(bad_call(
                format!(
                    "the stage `{}` does not vary over `{}`",
                    stage.name, manifest.axes[axis].name
                ),
                "",
            ));
        }
        let sweep = Self::new(
            manifest,
            stage,
            output,
            store,
            &plan.stored(store)?.1,
            |row| filter.judge(&row.point) != Some(false),
        );
        ensure!(
            sweep.instances() > 0,
            "`{}` has no such results yet: `trustbell run` makes them",
            stage.name
        );
        Ok(sweep)
    }

    /// Removes any file that is damaged.
    pub fn is_intact(&self) -> Result<bool> {
        self.files.iter().try_fold(true, |intact, (_, file)| {
            Ok(self.store.confirm(file.digest)? && intact)
        })
    }

    pub fn instances(&self) -> usize {
        self.files.len()
    }

    /// Hands each batch of rows to `visit`, with its axis columns in front, for as long as that returns true.
    pub fn read(&self, mut visit: impl FnMut(RecordBatch) -> Result<bool>) -> Result<()> {
        let axes: Vec<_> = self
            .stage
            .axes
            .iter()
            .map(|(axis, _)| &self.manifest.axes[*axis])
            .map(|axis| (axis, table::label_type(axis.labels())))
            .collect();
        for (row, file) in &self.files {
            if !self.store.confirm(file.digest)? {
                bail!(
                    "{} of {} was damaged and has been removed: run again to rebuild it",
                    self.file,
                    self.manifest.name_of(row.instance)
                );
            }
            let labels = self.manifest.labels(self.stage, &row.point);
            for batch in Table::open(&self.store.path(file))?.batches()? {
                let batch = batch?;
                let labels = axes.iter().zip(&labels).map(|((axis, kind), (_, label))| {
                    (
                        axis.name.as_str(),
                        table::label_array(
                            std::iter::repeat_n(label.clone(), batch.num_rows()),
                            kind,
                        ),
                    )
                });
                let columns = batch
                    .schema_ref()
                    .fields()
                    .iter()
                    .map(|field| field.name().as_str())
                    .zip(batch.columns().iter().cloned());
                if !visit(table::batch(labels.chain(columns))?)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// `brief` keeps the headline rows and columns.
    pub fn render(&self, brief: bool, limit: usize) -> Result<String> {
        let (brief, mut axes) = (
            brief && !self.output.headline.is_empty(),
            self.stage.axes.len(),
        );
        let (mut header, mut rows) = (Vec::new(), Vec::new());
        self.read(|mut batch| {
            if let Some((flag, _)) = self.output.headline_rows.filter(|_| brief) {
                batch = filter_record_batch(&batch, table::column(&batch, flag)?.as_boolean())?;
            }
            if self.output.has_labels {
                axes = batch.num_columns() - self.output.columns.len();
            }
            header = batch
                .schema_ref()
                .fields()
                .iter()
                .map(|field| field.name().clone())
                .collect();
            for row in 0..batch.num_rows().min(limit.saturating_add(1) - rows.len()) {
                let cells = batch
                    .columns()
                    .iter()
                    .enumerate()
                    .map(|(index, column)| readable(column, row, index >= axes));
                rows.push(cells.collect::<Result<Vec<_>>>()?);
            }
            Ok(rows.len() <= limit)
        })?;
        let footer = if rows.len() > limit {
            format!("… only the first {limit} rows: `show --limit` or `export` gives more\n")
        } else {
            String::new()
        };
        rows.truncate(limit);
        let is_shown = |&index: &usize| {
            let (name, has_values) = (
                header[index].as_str(),
                rows.iter().any(|row| row[index] != "null"),
            );
            !brief
                || index < axes
                || self.output.headline.contains(&name)
                || has_values && self.output.headline_if_any.contains(&name)
        };
        let shown: Vec<_> = (0..header.len()).filter(is_shown).collect();
        let pick = |cells: &Vec<String>| {
            shown
                .iter()
                .map(|&index| cells[index].clone())
                .collect::<Vec<_>>()
        };
        Ok(text::table(&pick(&header), &rows.iter().map(pick).collect::<Vec<_>>()) + &footer)
    }
}

pub fn show(
    plan: &Plan,
    store: &Store,
    arguments: &TableArguments,
    brief: bool,
    limit: usize,
    out: &mut String,
) -> Result<u8> {
    let sweep = Sweep::requested(plan, store, arguments, Products::table)?;
    *out += &sweep.render(brief, limit)?;
    if sweep.missing > 0 {
        say(&format!(
            "warning: this table lacks {} that `run` has yet to make",
            text::count(sweep.missing, "instance")
        ));
    }
    Ok(SUCCESS)
}

fn readable(column: &ArrayRef, row: usize, round: bool) -> Result<String> {
    Ok(match column.data_type() {
        _ if column.is_null(row) => "null".into(),
        DataType::FixedSizeList(_, width) => format!("[{}]", text::count(*width as usize, "value")),
        DataType::Float64 if round => text::number(column.as_primitive::<Float64Type>().value(row)),
        DataType::Float64 => column.as_primitive::<Float64Type>().value(row).to_string(),
        _ => array_value_to_string(column, row)?,
    })
}
