//! Writing a stage's results to a file or a stream outside the store.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::Result;
use arrow::array::RecordBatch;

use super::loaded::Study;
use super::sweep::{Member, Query, REMARKS, Sweep, ensure_same_columns};
use crate::formats::import::dataset::Vocabulary;
use crate::formats::labelled::with_labels;
use crate::formats::table_writer::TableWriter;
use crate::formats::{Metadata, spreadsheet};
use crate::kind::{Products, Remark};
use crate::manifest::{Error, Manifest};
use crate::parallel;
use crate::report::print;
use crate::spelling::suggest;

/// So many bytes of a table are turned into text at once, on all cores.
const CSV_BYTES_AT_ONCE: usize = 4 << 20;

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
    /// A figure of one report.
    Pdf,
    Png,
}

impl Study<'_> {
    /// Writes a stage's whole sweep as Parquet or CSV, a report's figure as PDF or PNG, or a copy of another
    /// file of one instance. The path's ending says which.
    pub fn export(&self, stage: &str, query: &Query, path: &Path) -> Result<Exported> {
        let folder = path.parent().unwrap_or(path).join(".");
        if !folder.is_dir() {
            let message = format!("the folder of {} does not exist", path.display());
            return Err(
                Error::unplaced(message, "create it first, or give -o another path").into(),
            );
        }
        refuse_input(self.manifest(), path, &folder)?;
        if let Some(manifest) = self.manifest_as_written() {
            refuse_input(&manifest, path, &folder)?;
        }
        let (sweep, format) = self.what_to_write(stage, query, path)?;

        // A failure must not leave half a table, or destroy an earlier export.
        let draft = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        let exported = write(&sweep, format, &mut draft.as_file())?;
        draft.persist(path)?;
        Ok(exported)
    }

    /// The same for a stream. `ending` stands for that of a path. Without it, a table is written as CSV, and
    /// another file as it is.
    pub fn export_to(
        &self,
        stage: &str,
        query: &Query,
        ending: Option<&str>,
        out: &mut (dyn Write + Send),
    ) -> Result<Exported> {
        let products = &self.stage_named(stage)?.products;
        let asked = query.file.as_deref();
        let file = asked.or(products.files().next().map(|(name, _)| name));
        let usual = match products.table(asked) {
            Some(_) => "csv",
            None => file.and_then(|it| it.rsplit('.').next()).unwrap_or(""),
        };
        let name = format!("stdout.{}", ending.unwrap_or(usual));
        let (sweep, format) = self.what_to_write(stage, query, Path::new(&name))?;
        write(&sweep, format, out)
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
                format!("{} cannot hold these results", path.display()),
                "to get the table of all instances, end the name in .parquet or .csv. To copy another file, pick \
                 one instance with `--where AXIS=VALUE`",
            )
        };
        let is_report = products.kind == "report";
        let format = match ending.as_str() {
            "pdf" if is_report => Format::Pdf,
            "png" if is_report => Format::Png,
            _ => Format::Copy,
        };
        let file = match (format, query.file.as_deref()) {
            (Format::Pdf | Format::Png, asked) => figure_for(path, asked, products)?,
            (_, Some(asked)) if table.is_some_and(|(name, _)| name != asked) => {
                return Err(cannot_hold().into());
            }
            (_, Some(asked)) => asked,
            (_, None) => file_for(path, &ending, products)?,
        };
        let sweep = self.files(stage, file, &query.filters)?;
        if sweep.instances() > 1 {
            return Err(cannot_hold().into());
        }
        Ok((sweep, format))
    }
}

fn write(sweep: &Sweep, format: Format, out: &mut (dyn Write + Send)) -> Result<Exported> {
    sweep.ensure_complete()?;
    let stored = || anyhow::Ok(sweep.paths()?.swap_remove(0));
    match format {
        Format::Csv => parallel::on_all_cores(|| write_csv(sweep, out))?,
        Format::Parquet => parallel::on_all_cores(|| write_parquet(sweep, out))?,
        Format::Copy => {
            std::io::copy(&mut fs_err::File::open(stored()?)?, out)?;
        }
        Format::Pdf => out.write_all(&print::pdf(&fs_err::read(stored()?)?)?)?,
        Format::Png => out.write_all(&print::png(&fs_err::read(stored()?)?)?)?,
    }
    out.flush()?;
    Ok(Exported {
        instances: sweep.instances(),
        remarks: sweep.remarks(),
    })
}

/// The SVG file of the figure that was asked for, or that has the output's name, or else of the only one.
fn figure_for<'p>(
    path: &Path,
    asked: Option<&str>,
    products: &'p Products,
) -> Result<&'p str, Error> {
    let files = products.files().map(|(name, _)| name);
    let figures: Vec<_> = files.filter(|name| name.ends_with(".svg")).collect();
    let wanted = asked
        .map_or(path, Path::new)
        .file_stem()
        .unwrap_or_default();
    let named = figures
        .iter()
        .find(|it| Path::new(it).file_stem() == Some(wanted));
    match (named, &figures[..]) {
        (Some(figure), _) => Ok(figure),
        (None, [only]) if asked.is_none() => Ok(only),
        (None, _) => {
            let names = figures.iter().map(|it| it.trim_end_matches(".svg"));
            let choices = suggest(&wanted.to_string_lossy(), names);
            Err(Error::unplaced(
                format!("cannot tell which figure {} should show", path.display()),
                format!("name the figure with `--file NAME`; {choices}"),
            ))
        }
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
                "for a table, end its name in .parquet or .csv. For another file, add `--file NAME` and {}",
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

fn write_parquet(sweep: &Sweep, out: &mut (dyn Write + Send)) -> Result<()> {
    let mut batches = sweep.batches();
    let first = batches.next().expect("every instance gives a batch")?;
    let mut writer = TableWriter::new(first.schema(), &sweep.metadata()?, out)?;
    writer.write(first.clone())?;
    for batch in batches {
        let batch = batch?;
        ensure_same_columns(&first, &batch)?;
        writer.write(batch)?;
    }
    writer.finish(Metadata::new())
}

/// CSV has no metadata, so it holds actions and categories as their labels.
fn labelled(sweep: &Sweep, member: &Member, batch: &RecordBatch) -> Result<RecordBatch> {
    let vocabulary = Vocabulary::of_facts(&sweep.labels_of(member));
    with_labels(batch, vocabulary.actions.as_ref(), &vocabulary.columns)
}

fn write_csv(sweep: &Sweep, out: &mut (dyn Write + Send)) -> Result<()> {
    let mut batches = sweep.batches_with_members();
    let (member, stored) = batches.next().expect("every instance gives a batch");
    let stored = stored?;
    let first = labelled(sweep, member, &stored)?;
    // Only in a table of results. In one with a row for each transition, they would be most of the file.
    let has_remarks = !sweep.output.headline.is_empty() && !sweep.remarks().is_empty();
    let mut names = spreadsheet::column_names(&first);
    if has_remarks {
        let mut name = REMARKS.to_owned();
        while names.contains(&name) {
            name.push('_');
        }
        names.push(name);
    }

    let lines_of = |(member, batch): (&Member, RecordBatch)| {
        let batch = labelled(sweep, member, &batch)?;
        ensure_same_columns(&first, &batch)?;
        let remarks = has_remarks.then(|| {
            let remarks = sweep.remarks_on(std::slice::from_ref(member));
            let texts: Vec<_> = remarks.iter().map(Remark::to_string).collect();
            texts.join(" | ")
        });
        spreadsheet::rows(&batch, remarks.as_deref())
    };
    let mut write = |texts: &[String]| {
        texts
            .iter()
            .try_for_each(|text| out.write_all(text.as_bytes()))
    };
    let mut texts = vec![spreadsheet::header(&names), lines_of((member, stored))?];
    while !texts.is_empty() {
        let next_texts = || parallel::try_map(some_of(&mut batches)?, lines_of);
        let (written, next_texts) = parallel::beside(|| write(&texts), next_texts);
        written?;
        texts = next_texts?;
    }
    Ok(())
}

/// The next batches, up to about `CSV_BYTES_AT_ONCE`.
fn some_of<T>(
    batches: &mut impl Iterator<Item = (T, Result<RecordBatch>)>,
) -> Result<Vec<(T, RecordBatch)>> {
    let mut taken = Vec::new();
    let mut bytes = 0;
    while bytes < CSV_BYTES_AT_ONCE
        && let Some((member, batch)) = batches.next()
    {
        let batch = batch?;
        bytes += batch.get_array_memory_size();
        taken.push((member, batch));
    }
    Ok(taken)
}
