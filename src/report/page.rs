//! The HTML page. It runs no script and loads nothing.

use super::frame::Results;
use super::markup::{put, xml};
use super::spec::Layout;

/// With more sections than this, the page starts with a list of them.
const MOST_UNLISTED: usize = 3;
/// Further remarks are folded away.
const MOST_OPEN_REMARKS: usize = 12;

/// A finished figure or table.
pub struct Section {
    name: String,
    pub(super) title: String,
    caption: Option<String>,
    /// How the numbers came about.
    pub(super) method: String,
    /// What qualifies them.
    pub(super) remarks: Vec<String>,
    /// SVG or HTML.
    pub(super) body: String,
    pub files: Vec<(String, Vec<u8>)>,
}

impl Section {
    /// Without its body and files.
    pub(super) fn new(name: &str, layout: &Layout, method: String, results: &Results) -> Self {
        // Those on the results themselves come first, and then those on what they were made from.
        let by_stage = results
            .background
            .remarks
            .chunk_by(|a, b| a.stage == b.stage);
        Self {
            name: name.into(),
            title: layout.title.as_deref().unwrap_or(name).into(),
            caption: layout.caption.clone(),
            method,
            remarks: by_stage.rev().flatten().map(ToString::to_string).collect(),
            body: String::new(),
            files: Vec::new(),
        }
    }

    fn html(&self) -> String {
        let mut html = String::new();
        put!(
            html,
            "<section id=\"{}\">\n<h2>{}</h2>",
            xml(&self.name),
            xml(&self.title)
        );
        html += &paragraphs(self.caption.as_deref());
        put!(html, "<div class=\"scroll\">\n{}</div>", self.body);
        let (open, folded) = self
            .remarks
            .split_at(self.remarks.len().min(MOST_OPEN_REMARKS));
        if !open.is_empty() {
            html += &remark_list(open);
        }
        if !folded.is_empty() {
            let summary = format!("<summary>{} more</summary>", folded.len());
            put!(
                html,
                "<details>{summary}\n{}</details>",
                remark_list(folded)
            );
        }
        let links: Vec<_> = self
            .files
            .iter()
            .map(|(name, bytes)| download(name, bytes))
            .collect();
        put!(
            html,
            "<p class=\"method\">{} {}</p>\n</section>",
            xml(&self.method),
            links.join(" ")
        );
        html
    }
}

fn remark_list(remarks: &[String]) -> String {
    let mut html = String::from("<ul class=\"remarks\">\n");
    for remark in remarks {
        put!(html, "<li>{}</li>", xml(remark));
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

/// The file travels inside its link, so that the page can be sent alone.
fn download(name: &str, bytes: &[u8]) -> String {
    let mut encoded = String::new();
    for &byte in bytes {
        if byte.is_ascii_alphanumeric() || b"-._,=/:()".contains(&byte) {
            encoded.push(byte.into());
        } else {
            encoded += &format!("%{byte:02X}");
        }
    }
    let name = xml(name);
    format!("<a download=\"{name}\" href=\"data:application/octet-stream,{encoded}\">{name}</a>")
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
    if sections.len() > MOST_UNLISTED {
        html += "<nav><ul>\n";
        for Section { name, title, .. } in sections {
            put!(
                html,
                "<li><a href=\"#{}\">{}</a></li>",
                xml(name),
                xml(title)
            );
        }
        html += "</ul></nav>\n";
    }
    for section in sections {
        html += &section.html();
    }
    html + "</body>\n</html>\n"
}
