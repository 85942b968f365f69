//! A figure as PDF or PNG. The font is inside the program, so every machine gives the same picture.

use anyhow::{Context, Result, anyhow, bail};
use resvg::tiny_skia::{Pixmap, Transform};
use resvg::usvg::{Group, Node, Options, Tree};

use super::markup::PIXELS_PER_INCH;

/// The family. Its condensed faces are about as wide as Helvetica, for which figures are laid out.
const FONT: &str = "DejaVu Sans";
pub const FONT_LICENSE: &str = include_str!("font-license.txt");
/// This gives 288 dots to the inch.
const PNG_ZOOM: f32 = 3.0;
/// A larger picture is zoomed less.
const MOST_PIXELS: f32 = 5e7;

pub fn pdf(svg: &[u8]) -> Result<Vec<u8>> {
    let page = svg2pdf::PageOptions {
        dpi: PIXELS_PER_INCH as f32,
    };
    svg2pdf::to_pdf(&laid_out(svg)?, Default::default(), page)
        .map_err(|error| anyhow!("cannot make a PDF: {error}"))
}

pub fn png(svg: &[u8]) -> Result<Vec<u8>> {
    let tree = laid_out(svg)?;
    let width = tree.size().width();
    let height = tree.size().height();
    let zoom = PNG_ZOOM.min((MOST_PIXELS / (width * height)).sqrt());
    let mut picture = Pixmap::new((zoom * width) as u32, (zoom * height) as u32)
        .context("the figure has no area")?;
    let zoomed = Transform::from_scale(zoom, zoom);
    resvg::render(&tree, zoomed, &mut picture.as_mut());
    Ok(picture.encode_png()?)
}

fn laid_out(svg: &[u8]) -> Result<Tree> {
    let mut options = Options::default();
    let fonts = options.fontdb_mut();
    fonts.load_font_data(dejavu::sans_condensed::regular().to_vec());
    fonts.load_font_data(dejavu::sans_condensed::bold().to_vec());
    fonts.set_sans_serif_family(FONT);
    let tree = Tree::from_data(svg, &options)?;
    ensure_letters_exist(tree.root())?;
    Ok(tree)
}

/// A letter that the font lacks would be drawn as an empty box.
fn ensure_letters_exist(group: &Group) -> Result<()> {
    for node in group.children() {
        match node {
            Node::Group(inner) => ensure_letters_exist(inner)?,
            Node::Text(text) => {
                let spans = text.layouted().iter();
                let mut glyphs = spans.flat_map(|span| &span.positioned_glyphs);
                if let Some(missing) = glyphs.find(|glyph| glyph.id.0 == 0) {
                    bail!(
                        "the font of PDF and PNG figures has no `{}`. Export the figure as SVG, or give that text \
                         another wording in the report's `labels`",
                        missing.text
                    );
                }
            }
            Node::Path(_) | Node::Image(_) => {}
        }
    }
    Ok(())
}
