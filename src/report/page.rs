//! The HTML page. It runs no script and loads nothing.

use super::markup::{put, xml};

/// A finished figure or table.
pub struct Section {
    pub(super) name: String,
    pub(super) title: String,
    pub(super) caption: Option<String>,
    pub(super) method: String,
    /// SVG or HTML.
    pub(super) body: String,
    pub files: Vec<(String, Vec<u8>)>,
}

fn paragraphs(text: Option<&str>) -> String {
    let lines = text
        .into_iter()
        .flat_map(str::lines)
        .filter(|line| !line.trim().is_empty());
    lines
        .map(|line| format!("<p>{}</p>\n", xml(line)))
        .collect()
}

/// The file travels inside its link, so that the page can be sent alone.
fn download((name, bytes): &(String, Vec<u8>)) -> String {
    let encoded = bytes.iter().map(|&byte| {
        match byte.is_ascii_alphanumeric() || b"-._,=/:()".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        }
    });
    let (name, encoded) = (xml(name), encoded.collect::<String>());
    format!("<a download=\"{name}\" href=\"data:application/octet-stream,{encoded}\">{name}</a>")
}

pub fn page(title: &str, text: Option<&str>, sections: &[Section]) -> String {
    let (title, style) = (xml(title), include_str!("page.css"));
    let mut html = format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{style}</style>\n</head>\n<body>\n<h1>{title}</h1>\n{}",
        paragraphs(text)
    );
    if sections.len() > 3 {
        let links = sections.iter().map(|it| {
            format!(
                "<li><a href=\"#{}\">{}</a></li>\n",
                xml(&it.name),
                xml(&it.title)
            )
        });
        put!(html, "<nav><ul>\n{}</ul></nav>", links.collect::<String>());
    }
    for Section {
        name,
        title,
        caption,
        method,
        body,
        files,
    } in sections
    {
        put!(
            html,
            "<section id=\"{}\">\n<h2>{}</h2>\n{}",
            xml(name),
            xml(title),
            paragraphs(caption.as_deref())
        );
        put!(html, "<div class=\"scroll\">\n{body}</div>");
        let links: Vec<_> = files.iter().map(download).collect();
        put!(
            html,
            "<p class=\"method\">{} {}</p>\n</section>",
            xml(method),
            links.join(" ")
        );
    }
    html + "</body>\n</html>\n"
}
