//! A loaded study.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use trustbell::kind::Registration;
use trustbell::study::{self, Options, Query, Targets, Venue};

use crate::callable::{Policy, ValueFunction};
use crate::evaluation::{self, Asked};
use crate::run::{self, Settings};
use crate::table::Table;
use crate::worker::wait_for;

pub static KINDS: LazyLock<Vec<Registration>> = LazyLock::new(trustbell::stages::kinds);

pub type Loaded = study::Study<'static>;
/// Names, each with a value as YAML.
pub type Pairs = Vec<(String, String)>;

#[pyclass(frozen, module = "trustbell._native")]
pub struct Study(Arc<Loaded>);

/// As the program makes them. The store's path is made whole, since a notebook may change its folder.
fn options(sets: Pairs, cache: Option<PathBuf>) -> PyResult<Options> {
    let from_variable = std::env::var_os("TRUSTBELL_CACHE").filter(|value| !value.is_empty());
    let store = cache.or(from_variable.map(PathBuf::from));
    Ok(Options {
        sets,
        store: store.map(std::path::absolute).transpose()?,
        environment: std::env::vars_os().collect(),
    })
}

impl Study {
    fn ask<T: Send + 'static>(
        &self,
        py: Python,
        question: impl FnOnce(&Loaded) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let study = self.0.clone();
        wait_for(py, move || question(&study))
    }
}

#[pymethods]
impl Study {
    #[staticmethod]
    fn open(py: Python, path: PathBuf, sets: Pairs, cache: Option<PathBuf>) -> PyResult<Self> {
        let options = options(sets, cache)?;
        let study = wait_for(py, move || Loaded::open(&path, &options, &KINDS))?;
        Ok(Self(Arc::new(study)))
    }

    #[staticmethod]
    fn from_text(
        py: Python,
        text: String,
        folder: PathBuf,
        name: String,
        sets: Pairs,
        cache: Option<PathBuf>,
    ) -> PyResult<Self> {
        let options = options(sets, cache)?;
        let study = wait_for(py, move || {
            Loaded::from_text(&text, &folder, &name, &options, &KINDS)
        })?;
        Ok(Self(Arc::new(study)))
    }

    /// Writes the manifest of `evaluate`. Returns its study, its path, and notes on how that was chosen.
    #[staticmethod]
    fn of_question(
        py: Python,
        question: Asked,
        cache: Option<PathBuf>,
    ) -> PyResult<(Self, PathBuf, Vec<String>)> {
        let options = options(Vec::new(), cache)?;
        let (study, file) = wait_for(py, move || question.write(&options))?;
        Ok((Self(Arc::new(study)), file.path, file.notes))
    }

    fn check(&self, py: Python) -> PyResult<String> {
        self.ask(py, |study| {
            Ok(study.to_json(&study.check(Venue::ThisMachine)?).to_string())
        })
    }

    fn status(&self, py: Python, stages: Vec<String>, filters: Pairs) -> PyResult<String> {
        let targets = Targets { stages, filters };
        self.ask(py, move |study| {
            Ok(study.status(&targets)?.to_json().to_string())
        })
    }

    fn run(
        &self,
        settings: Settings,
        functions: &Bound<PyDict>,
        progress: &Bound<PyAny>,
    ) -> PyResult<String> {
        run::run(self.0.clone(), settings, functions, progress)
    }

    /// Each stage, with the names of its files.
    fn files(&self) -> Vec<(&String, Vec<&str>)> {
        let mut stages = Vec::new();
        for stage in &self.0.manifest().stages {
            let names = stage.products.files().map(|(name, _)| name);
            stages.push((&stage.name, names.collect()));
        }
        stages
    }

    fn table(
        &self,
        py: Python,
        stage: String,
        file: Option<String>,
        filters: Pairs,
    ) -> PyResult<Table> {
        let query = Query { file, filters };
        self.ask(py, move |study| {
            study.sweep(&stage, &query)?.table().map(Table)
        })
    }

    fn path(&self, py: Python, stage: String, file: String, filters: Pairs) -> PyResult<PathBuf> {
        self.ask(py, move |study| {
            Ok(study.files(&stage, &file, &filters)?.only()?.1)
        })
    }

    fn value_function(&self, py: Python, stage: String, filters: Pairs) -> PyResult<ValueFunction> {
        self.ask(py, move |study| {
            study.value_function(&stage, &filters).map(ValueFunction)
        })
    }

    fn policy(&self, py: Python, stage: String, filters: Pairs) -> PyResult<Policy> {
        self.ask(py, move |study| study.policy(&stage, &filters).map(Policy))
    }

    /// What a `verdict` stage says, and how the program shows that. Both are JSON.
    fn answer(&self, py: Python, stage: String) -> PyResult<(String, String)> {
        self.ask(py, move |study| evaluation::answer(study, &stage))
    }
}
