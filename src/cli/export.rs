//! `export`.

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;

use super::arguments::TableArguments;
use super::progress::say;
use super::sweep::Sweep;
use super::{SUCCESS, bad_call, text};
use crate::engine::Plan;
use crate::formats::table;
use crate::kind::{Output, Products};
use crate::spelling::suggest;
use crate::store::Store;

pub fn export(plan: &Plan, store: &Store, arguments: &TableArguments, path: &Path) -> Result<u8> {
    let extension = path
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let products = &plan.manifest.stages[plan.manifest.stage_named(&arguments.stage)?.0].products;
    let is_table = ["csv", "parquet"].contains(&extension.as_str())
        && products.table(arguments.file.as_deref()).is_some();
    let folder = path.parent().unwrap_or(path).join(".");
    if !folder.is_dir() {
        return Err(bad_call(
            format!("the folder of {} does not exist", path.display()),
            "",
        ));
    }
    // Any other file is copied as it is. The output's own name, or else its ending, may say which.
    let mut fitting = products
        .files()
        .map(|(name, _)| name)
        .filter(|name| name.ends_with(&format!(".{extension}")));
    let asked = arguments
        .file
        .as_deref()
        .or(path.file_name().and_then(|name| name.to_str()));
    let copied = products
        .files()
        .map(|(name, _)| name)
        .find(|name| Some(*name) == asked);
    let copied = copied.or_else(|| {
        fitting
            .next()
            .filter(|_| arguments.file.is_none() && fitting.next().is_none())
    });
    let sweep = match copied.filter(|_| !is_table) {
        Some(copied) => Sweep::requested(plan, store, arguments, |products, _| {
            products
                .files()
                .find(|(name, _)| *name == copied)
                .map(|(name, _)| (name, Output::file("")))
        })?,
        None if is_table || arguments.file.is_some() => {
            Sweep::requested(plan, store, arguments, Products::table)?
        }
        None => {
            let files = suggest("", products.files().map(|(name, _)| name));
            let help =
                format!("for a table, end its name in .parquet or .csv; with --file, {files}");
            return Err(bad_call(
                format!("cannot tell what {} should hold", path.display()),
                help,
            ));
        }
    };
    if !is_table && (copied.is_none() || sweep.instances() > 1) {
        let help = "a sweep's table goes to .parquet or .csv; for another file, pick one instance with --where";
        return Err(bad_call(
            format!("{} cannot hold this", path.display()),
            help,
        ));
    }
    let missing = text::count(sweep.missing, "instance");
    ensure!(
        sweep.missing == 0,
        "the sweep lacks {missing}: run it to its end, or export a finished part with --where"
    );
    // A failure must not leave half a table, or destroy an earlier export.
    let file = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666))
        .tempfile_in(folder)?;
    if !is_table {
        ensure!(
            sweep.is_intact()?,
            "{} was damaged and has been removed: run again to rebuild it",
            sweep.file
        );
        std::io::copy(
            &mut fs_err::File::open(store.path(&sweep.files[0].1))?,
            &mut file.as_file(),
        )?;
    } else if extension == "csv" {
        sweep.write_csv(file.as_file())?
    } else {
        sweep.write_parquet(file.as_file())?
    }
    file.persist(path)?;
    say(&format!(
        "wrote {} from {}",
        path.display(),
        text::count(sweep.instances(), "instance")
    ));
    Ok(SUCCESS)
}

impl Sweep<'_> {
    fn write_parquet(&self, file: &std::fs::File) -> Result<()> {
        let (mut writer, mut first) = (None, None);
        self.read(|batch| {
            let schema = first.get_or_insert_with(|| batch.schema());
            ensure!(*schema == batch.schema(), "{MIXED_WIDTHS}");
            let writer = match &mut writer {
                Some(writer) => writer,
                None => writer.insert(table::writer(batch.schema(), &Default::default(), file)?),
            };
            writer.write(&batch)?;
            Ok(true)
        })?;
        writer.map(|writer| writer.close()).transpose()?;
        Ok(())
    }

    /// A vector becomes the columns `obs_0`, `obs_1`, ….
    fn write_csv(&self, file: impl Write) -> Result<()> {
        let (mut writer, mut first) = (csv::Writer::from_writer(file), None);
        self.read(|batch| {
            if first.is_none() {
                writer.write_record(batch.schema_ref().fields().iter().flat_map(|field| {
                    match field.data_type() {
                        DataType::FixedSizeList(_, width) => (0..*width)
                            .map(|index| format!("{}_{index}", field.name()))
                            .collect(),
                        _ => vec![field.name().clone()],
                    }
                }))?;
            }
            ensure!(
                *first.get_or_insert_with(|| batch.schema()) == batch.schema(),
                "{MIXED_WIDTHS}"
            );
            for row in 0..batch.num_rows() {
                for column in batch.columns() {
                    let values = column
                        .as_fixed_size_list_opt()
                        .map_or_else(|| column.slice(row, 1), |list| list.value(row));
                    (0..values.len()).try_for_each(|index| {
                        anyhow::Ok(writer.write_field(csv_field(&values, index)?)?)
                    })?;
                }
                writer.write_record(None::<&[u8]>)?;
            }
            Ok(true)
        })?;
        Ok(writer.flush()?)
    }
}

const MIXED_WIDTHS: &str = "these instances hold vectors of different widths, so they fit no one table: pick a task with --where";

fn csv_field(column: &ArrayRef, row: usize) -> Result<String> {
    let field = array_value_to_string(column, row)?;
    Ok(if column.data_type().is_numeric() {
        field
    } else {
        table::spreadsheet_text(&field)
    })
}
