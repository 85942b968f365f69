//! The variables that a program gets.
//!
//! What a program inherits is in no key, so a change to it would leave a stale result. It therefore inherits only
//! what says where it runs and where its interpreter is installed, and what the stage names.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use crate::kind::{Environment, Refusal};
use crate::stages::parameters::Word;

/// Always inherited. A `*` stands for any ending.
const OF_THE_MACHINE: &[&str] = &[
    // The user, and their folders.
    "HOME",
    "USER",
    "LOGNAME",
    "TMPDIR",
    "XDG_CACHE_HOME",
    "XDG_RUNTIME_DIR",
    // Installed software.
    "PATH",
    "LD_LIBRARY_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "CUDA_HOME",
    // The devices and the allocation that the job was given.
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "SLURM_*",
    // The way to the network.
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "SSL_CERT_*",
];

/// Unless the stage sets or inherits them.
const DEFAULTS: [(&str, &str); 2] = [
    // Jobs run one to a core, and numeric libraries would each take all cores.
    ("OMP_NUM_THREADS", "1"),
    // A locale changes how programs sort, and how they write numbers.
    ("LANG", "C.UTF-8"),
];

/// Variables that lead an interpreter to code, with the words in which it says that it found none.
const SEARCH_PATHS: [(&str, &str); 5] = [
    ("PYTHONPATH", "No module named"),
    ("R_LIBS", "there is no package called"),
    ("R_LIBS_USER", "there is no package called"),
    ("JULIA_LOAD_PATH", "not found in current path"),
    ("PERL5LIB", "in @INC"),
];

pub fn check_names<'a>(
    parameter: &str,
    names: impl IntoIterator<Item = &'a String>,
) -> Result<(), Refusal> {
    for name in names {
        if name.is_empty() || name.contains(['=', '\0']) {
            let message = format!("`{name}` cannot name a variable");
            return Err(Refusal::new(
                parameter,
                message,
                "use letters, digits and `_`",
            ));
        }
    }
    Ok(())
}

fn matches(pattern: &str, name: &OsStr) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => name.as_encoded_bytes().starts_with(start.as_bytes()),
        None => name == pattern,
    }
}

/// `outer` is trustbell's own environment.
pub fn for_program(
    outer: &Environment,
    inherit: &[String],
    set: &BTreeMap<String, Word>,
) -> Environment {
    let mut patterns = OF_THE_MACHINE.to_vec();
    patterns.extend(inherit.iter().map(String::as_str));

    let mut environment = Environment::new();
    for (name, value) in DEFAULTS {
        environment.insert(name.into(), value.into());
    }
    for (name, value) in outer {
        if patterns.iter().any(|pattern| matches(pattern, name)) {
            environment.insert(name.clone(), value.clone());
        }
    }
    for (name, Word(value)) in set {
        environment.insert(name.into(), value.into());
    }
    environment
}

/// Help for a program whose log suggests that it failed for want of a variable that it was not given.
pub fn hint(outer: &Environment, given: &Environment, log: &str) -> Option<String> {
    let is_withheld = |name: &str| {
        let name = OsString::from(name);
        outer.contains_key(&name) && !given.contains_key(&name)
    };
    for (name, complaint) in SEARCH_PATHS {
        if is_withheld(name) && log.contains(complaint) {
            return Some(format!(
                "it does not inherit {name}: list your own code in `files` and set {name} in \
                 `environment`, or for installed packages add `inherit: [{name}]`"
            ));
        }
    }
    let mut words = log.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let name = words.find(|word| word.len() > 1 && is_withheld(word))?;
    Some(format!(
        "it does not inherit {name}: set it in `environment`, or if it cannot change the result, \
         add `inherit: [{name}]`"
    ))
}
