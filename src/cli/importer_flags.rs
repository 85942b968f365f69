//! A flag for each parameter of `load_dataset` and `load_policy`, so that `evaluate` can answer
//! whatever they ask.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

const LOGS: &str = "load_dataset";
const POLICY: &str = "load_policy";
/// Both kinds have this parameter, with other meanings.
const ACTIONS: &str = "actions";
const ACTIONS_HELP: &str = "Whether stochastic policies take their likeliest action or draw one \
    [default: mode, but sample for probabilities in a table]. For the logs, it also takes \
    `continuous`, `discrete` or a list of the actions";

/// One flag as it was given.
pub struct Flag {
    pub parameter: String,
    pub text: String,
}

pub struct ImporterFlags {
    pub for_logs: Vec<Flag>,
    pub for_policies: Vec<Flag>,
}

/// The name and the help of each parameter but the file's own path.
fn parameters(kind: &str) -> Vec<(String, String)> {
    let mut parameters = Vec::new();
    for registration in crate::stages::kinds()
        .iter()
        .filter(|it| it.signature.name == kind)
    {
        for (name, schema) in registration.schema["properties"]
            .as_object()
            .into_iter()
            .flatten()
        {
            let help = schema["description"].as_str().unwrap_or_default();
            parameters.push((name.clone(), help.trim_end_matches('.').to_owned()));
        }
    }
    parameters.retain(|(name, _)| name != "path");
    parameters
}

/// Whether a value is for this kind, where both have a parameter of its name.
fn is_for(kind: &str, parameter: &str, text: &str) -> bool {
    let describes_logs = ["continuous", "discrete"].contains(&text) || text.starts_with('[');
    match parameter {
        ACTIONS => describes_logs == (kind == LOGS),
        "columns" => kind == LOGS,
        _ => true,
    }
}

impl Args for ImporterFlags {
    fn augment_args(mut command: Command) -> Command {
        let actions = Arg::new(ACTIONS).long(ACTIONS).value_name("mode|sample");
        command = command.arg(actions.action(ArgAction::Append).help(ACTIONS_HELP));
        let headings = [
            (LOGS, "How to read the logs"),
            (
                POLICY,
                "How to read the policies (NAME=VALUE for only one of them)",
            ),
        ];
        for (kind, heading) in headings {
            for (name, help) in parameters(kind) {
                // Both kinds take `env`, `actions` and `columns`.
                if command.get_arguments().any(|known| known.get_id() == &name) {
                    continue;
                }
                let flag = Arg::new(&name)
                    .long(name.replace('_', "-"))
                    .value_name("VALUE");
                let flag = flag.action(ArgAction::Append).allow_negative_numbers(true);
                command = command.arg(flag.help(help).help_heading(heading));
            }
        }
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ImporterFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |kind| {
            let mut flags = Vec::new();
            for (parameter, _) in parameters(kind) {
                let texts = matches.get_many::<String>(&parameter).into_iter().flatten();
                for text in texts.filter(|text| is_for(kind, &parameter, text)) {
                    flags.push(Flag {
                        parameter: parameter.clone(),
                        text: text.clone(),
                    });
                }
            }
            flags
        };
        Ok(Self {
            for_logs: given(LOGS),
            for_policies: given(POLICY),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
