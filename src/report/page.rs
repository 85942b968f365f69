//! The HTML page. It runs no script and loads nothing.

use std::collections::HashMap;

use super::markup::{put, xml};
use crate::kind::Background;

/// With more sections than this, the page starts with a list of them.
const MOST_UNLISTED: usize = 3;
/// Further remarks are folded away.
const MOST_OPEN_REMARKS: usize = 12;
/// In bytes. A larger file does not travel inside the page, which must stay small enough to mail.
const LARGEST_DOWNLOAD: usize = 200_000;
/// On a narrow screen a figure shrinks to this share of its width, and then scrolls.
const LEAST_ZOOM: f64 = 0.68;

/// A finished verdict, figure or table.
#[derive(Default)]
pub struct Section {
    pub(super) name: String,
    pub(super) title: String,
    /// HTML that stands above the title.
    pub(super) lead: String,
    pub(super) caption: Option<String>,
    /// HTML. It is empty if there was nothing to show.
    pub(super) body: String,
    /// How the numbers came about.
    pub(super) method: String,
    /// What qualifies them.
    pub(super) remarks: Vec<String>,
    /// HTML that follows the remarks.
    pub(super) sequel: String,
    pub files: Vec<(String, Vec<u8>)>,
}

/// The remarks on the results themselves come first, and then those on what they were made from.
pub(super) fn remarks_in_order(background: &Background) -> Vec<String> {
    let by_stage = background.remarks.chunk_by(|a, b| a.stage == b.stage);
    by_stage.rev().flatten().map(ToString::to_string).collect()
}

pub(super) fn framed_figure(svg: &str, width: f64) -> String {
    let least_width = (LEAST_ZOOM * width).round();
    scrolling(&format!(
        "<div style=\"min-width:{least_width}px\">\n{svg}</div>\n"
    ))
}

pub(super) fn scrolling(html: &str) -> String {
    format!("<div class=\"scroll\">\n{html}</div>\n")
}

impl Section {
    /// Stands in for a figure or a table whose source has no rows. Its files say so.
    pub fn empty(name: &str, title: String, endings: [&str; 2]) -> Self {
        let content = |ending| match ending {
            "svg" => {
                "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"200\" height=\"30\" font-family=\"sans-serif\">\
                      <text x=\"8\" y=\"20\">There are no rows.</text></svg>\n"
            }
            "tex" => "% There are no rows.\n",
            _ => "",
        };
        let file = |ending| (format!("{name}.{ending}"), content(ending).into());
        Self {
            name: name.into(),
            title,
            files: endings.map(file).into(),
            ..Self::default()
        }
    }

    fn html(&self, title: &str, remarks: &str) -> String {
        let mut html = String::new();
        put!(html, "<section id=\"{}\">", xml(&self.name));
        html += &self.lead;
        put!(html, "<h2>{}</h2>", xml(title));
        html += &paragraphs(self.caption.as_deref());
        html += &self.body;
        let links: Vec<_> = self
            .files
            .iter()
            .map(|(name, bytes)| download(name, bytes))
            .collect();
        put!(
            html,
            "<p class=\"method\">{} {}</p>",
            xml(&self.method),
            links.join(" ")
        );
        html + remarks + &self.sequel + "</section>\n"
    }
}

/// Lists each remark under the first section that it qualifies. Later sections point there.
#[derive(Default)]
struct Remarks<'a> {
    /// The name and the title of that section.
    listed_under: HashMap<&'a str, (&'a str, &'a str)>,
}

impl<'a> Remarks<'a> {
    fn html(&mut self, section: &'a Section, title: &'a str) -> String {
        let mut new = Vec::new();
        let mut links = Vec::new();
        for remark in &section.remarks {
            match self.listed_under.get(remark.as_str()) {
                Some((name, title)) => {
                    let link = link(name, title);
                    if !links.contains(&link) {
                        links.push(link);
                    }
                }
                None => {
                    self.listed_under.insert(remark, (&section.name, title));
                    new.push(xml(remark));
                }
            }
        }
        let (open, folded) = new.split_at(new.len().min(MOST_OPEN_REMARKS));
        let mut html = remark_list(open);
        if !folded.is_empty() {
            let summary = format!("<summary>{} more</summary>", folded.len());
            put!(
                html,
                "<details>{summary}\n{}</details>",
                remark_list(folded)
            );
        }
        if !links.is_empty() {
            let places = links.join(" and ");
            put!(
                html,
                "<p class=\"method\">Remarks under {places} hold here too.</p>"
            );
        }
        html
    }
}

fn remark_list(items: &[String]) -> String {
    if items.is_empty() {
        return String::new();
    }
    let mut html = String::from("<ul class=\"remarks\">\n");
    for item in items {
        put!(html, "<li>{item}</li>");
    }
    html + "</ul>\n"
}

fn paragraphs(text: Option<&str>) -> String {
    let mut html = String::new();
    for line in text.unwrap_or_default().lines() {
        if !line.trim().is_empty() {
            put!(html, "<p>{}</p>", xml(line));
        }
    }
    html
}

fn link(name: &str, title: &str) -> String {
    format!("<a href=\"#{}\">{}</a>", xml(name), xml(title))
}

/// The file travels inside its link, so that the page can be sent alone.
fn download(name: &str, bytes: &[u8]) -> String {
    let name = xml(name);
    if bytes.len() > LARGEST_DOWNLOAD {
        return format!("<span>{name} is in the report's folder.</span>");
    }
    let mut encoded = String::new();
    for &byte in bytes {
        if byte.is_ascii_alphanumeric() || b"-._,=/:()".contains(&byte) {
            encoded.push(byte.into());
        } else {
            encoded += &format!("%{byte:02X}");
        }
    }
    format!("<a download=\"{name}\" href=\"data:application/octet-stream,{encoded}\">{name}</a>")
}

/// Sections that would share a title are told apart by their names.
fn distinct_titles(sections: &[&Section]) -> Vec<String> {
    let mut titles = Vec::new();
    for Section { name, title, .. } in sections {
        let namesakes = sections.iter().filter(|other| other.title == *title);
        if namesakes.count() > 1 {
            titles.push(format!("{title} ({name})"));
        } else {
            titles.push(title.clone());
        }
    }
    titles
}

pub fn page(title: &str, text: Option<&str>, sections: &[Section]) -> String {
    let title = xml(title);
    let style = include_str!("page.css");
    let mut html = format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n<h1>{title}</h1>\n"
    );
    html += &paragraphs(text);
    let (empty, shown): (Vec<_>, Vec<_>) = sections.iter().partition(|it| it.body.is_empty());
    let titles = distinct_titles(&shown);
    // Nothing comes before a verdict.
    let has_lead = shown.iter().any(|section| !section.lead.is_empty());
    if shown.len() > MOST_UNLISTED && !has_lead {
        html += "<nav><ul>\n";
        for (section, title) in shown.iter().zip(&titles) {
            put!(html, "<li>{}</li>", link(&section.name, title));
        }
        html += "</ul></nav>\n";
    }
    let mut remarks = Remarks::default();
    for (section, title) in shown.iter().zip(&titles) {
        html += &section.html(title, &remarks.html(section, title));
    }
    for section in empty {
        put!(
            html,
            "<p class=\"method\">“{}” is left out, because these results have no rows for it.</p>",
            xml(&section.title)
        );
    }
    html + "</body>\n</html>\n"
}
