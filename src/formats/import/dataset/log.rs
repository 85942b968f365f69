//! Logged rows, column by column, before anything is known of their episodes.

use anyhow::{Result, anyhow};

use super::field::Field;
use super::sheets::Column;

/// Says where a row of the file is, for a message.
pub type Place<'a> = &'a dyn Fn(usize) -> String;

pub struct Log {
    /// By `Field`.
    columns: [Option<NamedColumn>; Field::ALL.len()],
    /// Each row's number in the file.
    pub file_rows: Vec<usize>,
}

struct NamedColumn {
    names: Vec<String>,
    column: Column,
}

impl Log {
    pub fn new(rows: usize) -> Self {
        Self {
            columns: Default::default(),
            file_rows: (0..rows).collect(),
        }
    }

    pub fn insert(&mut self, field: Field, names: Vec<String>, column: Column) {
        self.columns[field as usize] = Some(NamedColumn { names, column });
    }

    pub fn remove(&mut self, field: Field) {
        self.columns[field as usize] = None;
    }

    /// Keeps these rows, in this order.
    pub fn select(&mut self, rows: &[usize]) {
        if rows.iter().copied().eq(0..self.rows()) {
            return;
        }
        for named in self.columns.iter_mut().flatten() {
            named.column = named.column.take(rows.iter().copied());
        }
        self.file_rows = rows.iter().map(|&row| self.file_rows[row]).collect();
    }

    pub fn rows(&self) -> usize {
        self.file_rows.len()
    }

    pub fn has(&self, field: Field) -> bool {
        self.columns[field as usize].is_some()
    }

    /// As the file spells them. A field that it lacks has none.
    pub fn names(&self, field: Field) -> &[String] {
        self.columns[field as usize]
            .as_ref()
            .map_or(&[], |named| &named.names)
    }

    /// The first of `names`, or else ours.
    pub fn name(&self, field: Field) -> &str {
        self.names(field)
            .first()
            .map_or(field.name(), String::as_str)
    }

    pub fn column(&self, field: Field) -> Option<&Column> {
        self.columns[field as usize]
            .as_ref()
            .map(|named| &named.column)
    }

    pub fn column_mut(&mut self, field: Field) -> Option<&mut Column> {
        self.columns[field as usize]
            .as_mut()
            .map(|named| &mut named.column)
    }

    /// Empty if the log lacks the field.
    pub fn values(&self, field: Field, row: usize) -> &[f64] {
        self.column(field).map_or(&[], |column| column.row(row))
    }

    pub fn number(&self, field: Field, row: usize) -> Option<f64> {
        self.values(field, row).first().copied()
    }

    pub fn obs(&self, row: usize) -> &[f64] {
        self.values(Field::Obs, row)
    }

    pub fn next_obs(&self, row: usize) -> &[f64] {
        self.values(Field::NextObs, row)
    }

    pub fn flag(&self, field: Field, row: usize) -> bool {
        self.number(field, row) == Some(1.0)
    }

    pub fn is_flagged(&self, row: usize) -> bool {
        Field::FLAGS.iter().any(|&flag| self.flag(flag, row))
    }

    /// Whether the log has `next_obs`, and that of `row` is the observation of `next`.
    pub fn leads_to(&self, row: usize, next: usize) -> bool {
        self.has(Field::NextObs) && agree(self.next_obs(row), self.obs(next))
    }

    /// Whether a row holds only what a fresh array holds.
    pub fn is_blank(&self, row: usize) -> bool {
        let fields = [Field::Action, Field::Reward, Field::Obs, Field::NextObs];
        fields
            .iter()
            .all(|&field| is_blank(self.values(field, row)))
    }

    /// Checks the columns that the search for episodes reads. The others matter only in rows that are data.
    pub fn check_structure_columns(&self, place: Place) -> Result<()> {
        for field in [Field::Obs, Field::Episode, Field::Step] {
            (0..self.rows()).try_for_each(|row| self.check_finite(field, row, place))?;
        }
        for field in Field::FLAGS {
            for row in 0..self.rows() {
                if self
                    .number(field, row)
                    .is_some_and(|flag| flag != 0.0 && flag != 1.0)
                {
                    return Err(self.bad_value(field, row, 0, place));
                }
            }
        }
        Ok(())
    }

    pub fn check_finite(&self, field: Field, row: usize, place: Place) -> Result<()> {
        let mut values = self.values(field, row).iter();
        match values.position(|&value| !(value as f32).is_finite()) {
            Some(component) => Err(self.bad_value(field, row, component, place)),
            None => Ok(()),
        }
    }

    /// Says where a value is, for a message.
    pub fn cell(&self, field: Field, row: usize, component: usize, place: Place) -> String {
        let names = self.names(field);
        let has_own_name = names.len() == self.values(field, row).len();
        let name = &names[if has_own_name { component } else { 0 }];
        format!("`{name}` in {}", place(self.file_rows[row]))
    }

    fn bad_value(&self, field: Field, row: usize, component: usize, place: Place) -> anyhow::Error {
        let fault = match self.values(field, row)[component] {
            value if value.is_nan() => "is NaN or empty".into(),
            value if Field::FLAGS.contains(&field) => {
                format!("is {value}, not 0, 1, true or false")
            }
            value => format!("is {value:e}, which is too large"),
        };
        anyhow!("{} {fault}", self.cell(field, row, component, place))
    }
}

pub fn is_blank(values: &[f64]) -> bool {
    values.iter().all(|&value| value == 0.0 || value.is_nan())
}

/// An observation may have been rounded differently in its two places.
pub fn agree(first: &[f64], second: &[f64]) -> bool {
    let mut pairs = first.iter().zip(second);
    pairs.all(|(a, b)| (a - b).abs() <= 1e-5 * (1.0 + a.abs()))
}
