//! The tables of a verdict, each with the words that explain it.

use anyhow::Result;

use super::findings::{Estimate, Findings, Pair, Policy};
use crate::evaluation::margins::UNFAMILIAR;
use crate::formats::table::spreadsheet_text;
use crate::report::markup::{number, put, xml};
use crate::report::page::scrolling;

#[derive(Clone, Copy)]
enum Align {
    Number,
    Label,
    /// Text that may take several lines.
    Prose,
}

/// A heading, and a cell of HTML for each row.
struct Column {
    heading: &'static str,
    align: Align,
    cells: Vec<String>,
}

fn column<T>(
    heading: &'static str,
    align: Align,
    rows: impl IntoIterator<Item = T>,
    cell: impl Fn(T) -> String,
) -> Column {
    Column {
        heading,
        align,
        cells: rows.into_iter().map(cell).collect(),
    }
}

/// Columns that are empty throughout are left out.
fn table(mut columns: Vec<Column>) -> String {
    columns.retain(|column| column.cells.iter().any(|cell| !cell.is_empty()));
    let class = |column: &Column| match column.align {
        Align::Number => "",
        Align::Label => " class=\"label\"",
        Align::Prose => " class=\"prose\"",
    };
    let mut html = String::from("<table class=\"ruled\">\n<thead><tr>");
    for column in &columns {
        html += &format!("<th scope=\"col\"{}>{}</th>", class(column), column.heading);
    }
    html += "</tr></thead>\n<tbody>\n";
    for row in 0..columns.first().map_or(0, |column| column.cells.len()) {
        html += "<tr>";
        for column in &columns {
            let cell = column.cells.get(row).map_or("", String::as_str);
            html += &format!("<td{}>{cell}</td>", class(column));
        }
        html += "</tr>\n";
    }
    scrolling(&(html + "</tbody>\n</table>\n"))
}

fn names(policies: &[Policy]) -> Column {
    column("Policy", Align::Label, policies, |it| xml(&it.name))
}

fn optional(value: Option<f64>, decimals: Option<usize>) -> String {
    value.map_or(String::new(), |value| number(value, decimals))
}

/// Rounding must not make a share look like all or nothing.
fn percent(share: Option<f64>) -> String {
    match share {
        None => String::new(),
        Some(0.0) => "0%".into(),
        Some(..0.01) => "&lt; 1%".into(),
        Some(share) if share > 0.99 && share < 1.0 => "&gt; 99%".into(),
        Some(share) => format!("{:.0}%", 100.0 * share),
    }
}

fn value_cell(estimate: &Estimate, is_guess: bool) -> String {
    let value = estimate.value_in_words();
    match estimate.interval_in_words() {
        _ if is_guess => format!("<i>{value}</i><small>only a guess</small>"),
        Some(interval) => format!("{value}<small>{interval}</small>"),
        None => value,
    }
}

pub fn values(findings: &Findings) -> String {
    let policies = &findings.policies;
    let mut ranks = column("#", Align::Number, 1..=policies.len(), |it| it.to_string());
    let mut names = column("Policy", Align::Label, policies, |it| {
        let actions = if it.is_sampled {
            "sampled"
        } else {
            "at its mode"
        };
        format!("{}<small>{actions}</small>", xml(&it.name))
    });
    let mut values = column("Value, 95% interval", Align::Number, policies, |it| {
        value_cell(&it.estimate, it.is_guess())
    });
    if findings.logged.value.is_some() {
        ranks.cells.push(String::new());
        names.cells.push("(the logs)".into());
        values.cells.push(value_cell(&findings.logged, false));
    }
    let mut columns = vec![ranks, names, values];
    columns.push(column("Support", Align::Label, policies, |it| {
        xml(&it.support)
    }));
    if policies.len() > 1 {
        // A chance from finitely many draws is never a certainty.
        columns.push(column("Chance it is best", Align::Number, policies, |it| {
            percent(
                it.chance_of_being_best
                    .map(|chance| chance.clamp(0.001, 0.999)),
            )
        }));
    }
    table(columns) + &legend(policies)
}

/// Explains the words that the table of values uses.
fn legend(policies: &[Policy]) -> String {
    let has_support = |word: &str| policies.iter().any(|it| it.support == word);
    let meanings = [
        (
            has_support("good"),
            "Support is <b>good</b> where the logs cover what a policy does.",
        ),
        (
            has_support("weak"),
            "Where support is <b>weak</b>, trust the interval and not the value inside it.",
        ),
        (
            has_support("none"),
            "Where support is <b>none</b>, the logs cannot bound the value, and its rank means little. In the chances, it counts as level with the leader.",
        ),
        (
            policies.iter().any(|it| !it.is_sampled),
            "A policy <b>at its mode</b> always takes its most likely action.",
        ),
        (
            policies.iter().any(|it| it.is_sampled),
            "A <b>sampled</b> policy draws its actions at random.",
        ),
    ];
    let needed = meanings.into_iter().filter(|(is_used, _)| *is_used);
    let sentences: Vec<_> = needed.map(|(_, meaning)| meaning).collect();
    format!("<p class=\"method\">{}</p>\n", sentences.join(" "))
}

pub fn pairs(findings: &Findings) -> String {
    let Findings {
        policies, pairs, ..
    } = findings;
    if pairs.is_empty() {
        return String::new();
    }
    let mut html = String::from("<h2>Which is better than which</h2>\n");
    let decided = pairs.iter().filter(|pair| pair.is_decided).count();
    let plural = if pairs.len() == 1 { "" } else { "s" };
    put!(
        html,
        "<p>The logs decide {decided} of {} pair{plural}. A difference is often known better than the two values \
         are, so a pair can be decided although its intervals overlap.</p>",
        pairs.len()
    );
    let rivals = |policy: &Policy, is_decided: bool| {
        let mut rivals = Vec::new();
        for pair in pairs.iter().filter(|pair| pair.is_decided == is_decided) {
            if pair.first == policy.name {
                rivals.push(xml(&pair.second));
            } else if pair.second == policy.name && !is_decided {
                rivals.push(xml(&pair.first));
            }
        }
        rivals.join(", ")
    };
    html += &table(vec![
        names(policies),
        column("Is better than", Align::Prose, policies, |it| {
            rivals(it, true)
        }),
        column("Cannot be told from", Align::Prose, policies, |it| {
            rivals(it, false)
        }),
    ]);
    let outcome = |pair: &Pair| if pair.is_decided { "yes" } else { "no" }.into();
    let differences = table(vec![
        column("Higher", Align::Label, pairs, |it| xml(&it.first)),
        column("Lower", Align::Label, pairs, |it| xml(&it.second)),
        column("Difference", Align::Number, pairs, |it| {
            optional(it.difference, None)
        }),
        column("Needed to decide", Align::Number, pairs, |it| {
            optional(it.margin, None)
        }),
        column("Decided", Align::Label, pairs, outcome),
    ]);
    put!(
        html,
        "<details><summary>Each pair's difference</summary>\n{differences}</details>"
    );
    html
}

pub fn departures(findings: &Findings) -> String {
    let policies = &findings.policies;
    let mut sentences = Vec::new();
    if policies.iter().any(|it| it.strain.is_some()) {
        sentences.push(format!(
            "Each policy was run in several models that were learned from the logs. Its <b>strain</b> is how much \
             they disagree along its episodes, where 1 is their disagreement on the logs themselves. Above \
             {UNFAMILIAR}, it has left the logs. The <b>farthest input</b> is the part of the observation or action that \
             strays most from the logs, in their standard deviations."
        ));
    }
    if policies.iter().any(|it| it.unlogged_share.is_some()) {
        sentences.push(
            "An action is <b>unlogged</b> where the logs never show it, so that they cannot say what follows. The \
             share is that of the policy's episodes which take one, with later steps counting less."
                .into(),
        );
    }
    if sentences.is_empty() {
        return String::new();
    }
    let leaving = |policy: &Policy| match policy.leaves_at_step {
        Some(step) => format!("at step {step}"),
        None if policy.unlogged_share.is_some_and(|share| share > 0.0) => "seldom".into(),
        None => "never".into(),
    };
    // Without a distance, the place is an unlogged action.
    let place = |policy: &Policy, is_input: bool| {
        if policy.farthest_distance.is_some() == is_input {
            xml(&policy.farthest_input)
        } else {
            String::new()
        }
    };
    let table = table(vec![
        names(policies),
        column("Leaves the logs", Align::Label, policies, leaving),
        column("Strain", Align::Number, policies, |it| {
            optional(it.strain, Some(1))
        }),
        column("Farthest input", Align::Label, policies, |it| {
            place(it, true)
        }),
        column("Its distance", Align::Number, policies, |it| {
            optional(it.farthest_distance, Some(1))
        }),
        column("Unlogged share", Align::Number, policies, |it| {
            percent(it.unlogged_share)
        }),
        column("Mostly by", Align::Prose, policies, |it| place(it, false)),
    ]);
    let explanation = sentences.join(" ");
    format!("<h2>Where each policy leaves the logs</h2>\n<p>{explanation}</p>\n{table}")
}

/// The values at full precision.
pub fn csv(findings: &Findings) -> Result<Vec<u8>> {
    let exact = |value: Option<f64>| value.map_or(String::new(), |value| format!("{value:?}"));
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    writer.write_record(["name", "value", "ci_low", "ci_high", "support", "valued_as"])?;
    let mut write = |name: &str, estimate: &Estimate, support: &str, actions: &str| {
        writer.write_record([
            &spreadsheet_text(name),
            &exact(estimate.value),
            &exact(estimate.interval.map(|[low, _]| low)),
            &exact(estimate.interval.map(|[_, high]| high)),
            support,
            actions,
        ])
    };
    for policy in &findings.policies {
        let actions = if policy.is_sampled { "sample" } else { "mode" };
        write(&policy.name, &policy.estimate, &policy.support, actions)?;
    }
    if findings.logged.value.is_some() {
        write("(the logs)", &findings.logged, "", "")?;
    }
    Ok(writer.into_inner()?)
}
