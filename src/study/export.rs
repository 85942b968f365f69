//! Writing a stage's results to a file outside the store.

use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::Result;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;

use super::loaded::Study;
use super::sweep::{Query, REMARKS, Sweep, ensure_same_columns};
use crate::formats::table::{self, spreadsheet_text};
use crate::kind::{Products, Remark};
use crate::manifest::{Error, Manifest};
use crate::spelling::suggest;

pub struct Exported {
    pub instances: usize,
    /// What qualifies the results. Not every sort of file has room for them.
    pub remarks: Vec<Remark>,
}

#[derive(Clone, Copy)]
enum Format {
    Csv,
    Parquet,
    /// The bytes of one instance's file.
    Copy,
}

impl Study<'_> {
    /// Writes a stage's whole sweep as Parquet or CSV, or copies another file of one instance. The path's ending
    /// says which.
    pub fn export(&self, stage: &str, query: &Query, path: &Path) -> Result<Exported> {
        let folder = path.parent().unwrap_or(path).join(".");
        if !folder.is_dir() {
            let message = format!("the folder of {} does not exist", path.display());
            return Err(Error::unplaced(message, "").into());
        }
        refuse_input(self.manifest(), path, &folder)?;
        if let Some(manifest) = self.manifest_as_written() {
            refuse_input(&manifest, path, &folder)?;
        }
        let (sweep, format) = self.what_to_write(stage, query, path)?;
        sweep.ensure_complete()?;

        // A failure must not leave half a table, or destroy an earlier export.
        let draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        match format {
            Format::Csv => write_csv(&sweep, draft.as_file())?,
            Format::Parquet => write_parquet(&sweep, draft.as_file())?,
            Format::Copy => {
                let mut original = fs_err::File::open(&sweep.paths()?[0])?;
                std::io::copy(&mut original, &mut draft.as_file())?;
            }
        }
        draft.persist(path)?;
        Ok(Exported {
            instances: sweep.instances(),
            remarks: sweep.remarks(),
        })
    }

    fn what_to_write(
        &self,
        stage: &str,
        query: &Query,
        path: &Path,
    ) -> Result<(Sweep<'_>, Format)> {
        let products = &self.stage_named(stage)?.products;
        let ending = path
            .extension()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        let table = products.table(query.file.as_deref());
        match ending.as_str() {
            "csv" if table.is_some() => return Ok((self.sweep(stage, query)?, Format::Csv)),
            "parquet" if table.is_some() => {
                return Ok((self.sweep(stage, query)?, Format::Parquet));
            }
            _ => {}
        }
        let cannot_hold = || {
            Error::unplaced(
                format!("{} cannot hold this", path.display()),
                "a sweep's table goes to .parquet or .csv; for another file, pick one instance with --where",
            )
        };
        let file = match query.file.as_deref() {
            Some(asked) if table.is_some_and(|(name, _)| name != asked) => {
                return Err(cannot_hold().into());
            }
            Some(asked) => asked,
            None => file_for(path, &ending, products)?,
        };
        let sweep = self.files(stage, file, &query.filters)?;
        if sweep.instances() > 1 {
            return Err(cannot_hold().into());
        }
        Ok((sweep, Format::Copy))
    }
}

/// The stage's file that has the output's name, or else its ending.
fn file_for<'p>(path: &Path, ending: &str, products: &'p Products) -> Result<&'p str, Error> {
    let names = || products.files().map(|(name, _)| name);
    let fits = |name: &&str| name.ends_with(&format!(".{ending}"));
    let same_name = names().find(|name| path.file_name().is_some_and(|own| own == *name));
    // A kind lists its main file first. Files that the manifest names, such as figures, are all equals.
    let main = products.outputs.iter().map(|output| output.name).find(fits);
    let only = names()
        .find(fits)
        .filter(|_| names().filter(fits).count() == 1);
    same_name.or(main).or(only).ok_or_else(|| {
        Error::unplaced(
            format!("cannot tell what {} should hold", path.display()),
            format!(
                "for a table, end its name in .parquet or .csv; with --file, {}",
                suggest("", names())
            ),
        )
    })
}

/// Refuses a path that is one of the manifest's files under any name, or that would add to a folder that it reads.
fn refuse_input(manifest: &Manifest, path: &Path, folder: &Path) -> Result<()> {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    if let Some(target) = identity(path)
        && let Some(input) = manifest.files().find(|file| identity(file) == Some(target))
    {
        let message = format!(
            "writing {} would overwrite {}, which the study reads",
            path.display(),
            input.display()
        );
        return Err(Error::unplaced(message, "give -o another name").into());
    }
    let around: Vec<_> = fs_err::canonicalize(folder)?
        .ancestors()
        .filter_map(identity)
        .collect();
    for input in manifest.folders() {
        if identity(input).is_some_and(|input| around.contains(&input)) {
            let message = format!(
                "{} would become part of {}, which the study reads",
                path.display(),
                input.display()
            );
            return Err(Error::unplaced(message, "write it to another folder").into());
        }
    }
    Ok(())
}

fn write_parquet(sweep: &Sweep, file: &File) -> Result<()> {
    let mut batches = sweep.batches();
    let first = batches.next().expect("every instance gives a batch")?;
    let mut writer = table::writer(first.schema(), &sweep.metadata(), file)?;
    writer.write(&first)?;
    for batch in batches {
        let batch = batch?;
        ensure_same_columns(&first, &batch)?;
        writer.write(&batch)?;
    }
    writer.close()?;
    Ok(())
}

fn write_csv(sweep: &Sweep, file: &File) -> Result<()> {
    let first = sweep
        .batches()
        .next()
        .expect("every instance gives a batch")?;
    // Only in a table of results. In one with a row for each transition, they would be most of the file.
    let has_remarks = !sweep.output.headline.is_empty() && !sweep.remarks().is_empty();
    let mut header = csv_header(&first);
    if has_remarks {
        let mut name = REMARKS.to_owned();
        while header.contains(&name) {
            name.push('_');
        }
        header.push(name);
    }
    let mut writer = csv::Writer::from_writer(file);
    writer.write_record(header)?;
    for member in &sweep.members {
        let remarks = has_remarks.then(|| {
            let remarks = sweep.remarks_on(std::slice::from_ref(member));
            let texts: Vec<_> = remarks.iter().map(Remark::to_string).collect();
            spreadsheet_text(&texts.join(" | "))
        });
        for batch in sweep.batches_of(member)? {
            let batch = batch?;
            ensure_same_columns(&first, &batch)?;
            for row in 0..batch.num_rows() {
                for column in batch.columns() {
                    write_cell(&mut writer, column, row)?;
                }
                // This ends the line, after the last field if there is one.
                writer.write_record(&remarks)?;
            }
        }
    }
    Ok(writer.flush()?)
}

/// A vector becomes the columns `obs_0`, `obs_1`, ….
fn csv_header(batch: &RecordBatch) -> Vec<String> {
    let mut header = Vec::new();
    for field in batch.schema_ref().fields() {
        let name = spreadsheet_text(field.name());
        match field.data_type() {
            DataType::FixedSizeList(_, width) => {
                header.extend((0..*width).map(|index| format!("{name}_{index}")));
            }
            _ => header.push(name),
        }
    }
    header
}

fn write_cell(writer: &mut csv::Writer<&File>, column: &ArrayRef, row: usize) -> Result<()> {
    let values = match column.as_fixed_size_list_opt() {
        Some(vectors) => vectors.value(row),
        None => column.slice(row, 1),
    };
    for index in 0..values.len() {
        let field = array_value_to_string(&values, index)?;
        if values.data_type().is_numeric() {
            writer.write_field(field)?;
        } else {
            writer.write_field(spreadsheet_text(&field))?;
        }
    }
    Ok(())
}
