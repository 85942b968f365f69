//! The part of a report that answers which policy to deploy: the verdict, and then what it rests on.

mod findings;
mod intervals;
mod tables;

use anyhow::Result;

use super::markup::xml;
use super::page::{Section, framed_figure, remarks_in_order};
use super::spec::Verdict;
use crate::kind::Background;
use findings::Findings;
pub use findings::VerdictFiles;
use intervals::Chart;

pub fn verdict(
    name: &str,
    spec: &Verdict,
    files: &VerdictFiles,
    background: &Background,
) -> Result<Section> {
    let findings = Findings::read(files)?;
    let mut remarks = remarks_in_order(background);
    remarks.retain(|remark| !remark.ends_with(&findings.verdict));
    let mut description = vec![findings.verdict.clone()];
    description.extend_from_slice(&remarks);

    let chart = Chart::new(&findings);
    let svg = chart.svg(&findings, &spec.title, &description.join(" | "));
    Ok(Section {
        name: name.into(),
        title: spec.title.clone(),
        lead: format!("<p class=\"verdict\">{}</p>\n", xml(&findings.verdict)),
        caption: Some(format!(
            "{}, from the states in which the logged episodes start. Each line is a 95% interval for the whole \
             error, bias included.",
            findings.quantity()
        )),
        body: framed_figure(&svg, chart.width) + &tables::values(&findings),
        method: String::new(),
        remarks,
        sequel: tables::pairs(&findings) + &tables::departures(&findings),
        files: vec![
            (format!("{name}.svg"), svg.into_bytes()),
            (format!("{name}.csv"), tables::csv(&findings)?),
        ],
    })
}
