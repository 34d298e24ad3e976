//! Lays a table out for a phone: as a grid if it fits, and otherwise row by row.

use pulldown_cmark::{Alignment, Event, Options, Parser, TagEnd};

use super::super::parts::{Span, Style};

/// Of monospace text on a phone.
const COLUMNS: usize = 35;
const GAP: &str = "  ";
/// A longer header is written in full only once.
const MAX_LABEL_BYTES: usize = 60;
/// Labels multiply a table's size, and nobody reads one this long on a phone.
const MAX_MARKDOWN_BYTES: usize = 256 << 10;

pub type Cell = Vec<Span>;

/// Otherwise the tables are better left as they were written.
pub fn can_parse(markdown: &str, options: Options) -> bool {
    markdown.len() <= MAX_MARKDOWN_BYTES
        && markdown.contains('|')
        && !is_mostly_padding(markdown)
        && !has_surplus_cells(markdown, options)
}

/// The parser fills up short rows, so a few kilobytes can ask for millions of cells.
fn is_mostly_padding(markdown: &str) -> bool {
    let (mut columns, mut cells) = (0, 0_usize);
    for line in markdown.lines().flat_map(|line| line.split('\r')) {
        if line.trim_matches([' ', '\t']).is_empty() {
            columns = 0;
        } else if line.chars().all(|c| "|-:>".contains(c) || c.is_whitespace()) {
            columns = columns.max(line.matches('|').count());
        }
        cells = cells.saturating_add(columns);
    }
    cells > markdown.len() + 10_000
}

/// A table would drop the cells beyond its header's, as when a cell holds a shell pipe.
fn has_surplus_cells(markdown: &str, options: Options) -> bool {
    let mut cells_end = 0;
    Parser::new_ext(markdown, options).into_offset_iter().any(|(event, source)| match event {
        Event::End(TagEnd::TableCell) => {
            cells_end = source.end;
            false
        }
        Event::End(TagEnd::TableRow) => {
            let rest = markdown.get(cells_end..source.end).unwrap_or_default();
            rest.contains(|c: char| c != '|' && !c.is_whitespace())
        }
        _ => false,
    })
}

/// The first row is the header, and each row has a cell for each alignment.
pub fn lay_out(rows: &[Vec<Cell>], alignments: &[Alignment]) -> Vec<Span> {
    if let Some(grid) = grid(rows, alignments) {
        return vec![Span::new(&grid, [Style::Pre(String::new())])];
    }
    let mut spans = match rows {
        [header, body @ ..] if header.len() > 2 && !body.is_empty() => records(header, body),
        _ => lines(rows),
    };
    while spans.pop_if(|span| span.text == "\n").is_some() {}
    spans
}

fn text_of(cell: &Cell) -> String {
    cell.iter().map(|span| span.text.as_str()).collect()
}

/// Emoji and most scripts come from another font, at a width that padding cannot match.
fn is_monospaced(c: char) -> bool {
    matches!(c, ' '..='~' | '\u{a0}'..='\u{24f}' | '\u{370}'..='\u{482}' | '‐'..='…' | '€' | '−')
}

fn width(text: &str) -> usize {
    text.chars().map(|c| if is_monospaced(c) { 1 } else { 2 }).sum()
}

fn grid(rows: &[Vec<Cell>], alignments: &[Alignment]) -> Option<String> {
    let mut widths = vec![0; alignments.len()];
    for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        // A monospace block has no styles, and these two carry meaning.
        let mut styles = cell.iter().flat_map(|span| &span.styles);
        let needs_style = styles.any(|style| matches!(style, Style::Link(_) | Style::Strike));
        let text = text_of(cell);
        let shifts_others = column + 1 < widths.len() && !text.chars().all(is_monospaced);
        if needs_style || shifts_others || text.contains('\n') {
            return None;
        }
        widths[column] = widths[column].max(width(&text));
    }
    if widths.iter().map(|width| width + GAP.len()).sum::<usize>() > COLUMNS + GAP.len() {
        return None;
    }
    let line = |row: &Vec<Cell>| {
        let cells = row.iter().zip(&widths).zip(alignments).map(|((cell, room), alignment)| {
            let text = text_of(cell);
            let spare = room - width(&text);
            let left = match alignment {
                Alignment::Right => spare,
                Alignment::Center => spare / 2,
                Alignment::Left | Alignment::None => 0,
            };
            " ".repeat(left) + &text + &" ".repeat(spare - left)
        });
        cells.collect::<Vec<_>>().join(GAP).trim_end().to_owned()
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    if lines.first()?.is_empty() {
        lines.remove(0);
    } else {
        lines.insert(1, Vec::from_iter(widths.iter().map(|width| "-".repeat(*width))).join(GAP));
    }
    Some(lines.join("\n"))
}

/// One or two columns need no labels: the header comes once, and each row is `key: value`.
fn lines(rows: &[Vec<Cell>]) -> Vec<Span> {
    let mut spans = Vec::new();
    for (number, row) in rows.iter().enumerate() {
        let (start, is_header) = (spans.len(), number == 0);
        for (column, cell) in row.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            if spans.len() > start {
                spans.push(Span::new(if is_header { " · " } else { ": " }, []));
            }
            let is_key = column == 0 && row.len() > 1;
            let style = if is_header { Some(Style::Italic) } else { is_key.then_some(Style::Bold) };
            spans.extend(styled(cell, style));
        }
        spans.extend((spans.len() > start).then(|| Span::new("\n", [])));
    }
    spans
}

/// Each row is a block of `header: cell` lines, the first one bold.
fn records(header: &[Cell], body: &[Vec<Cell>]) -> Vec<Span> {
    let short = |cell| crate::text::shorten(&text_of(cell), MAX_LABEL_BYTES).into_owned();
    let mut labels = vec![None::<Cell>; header.len()];
    let mut spans = Vec::new();
    for (number, row) in body.iter().enumerate() {
        let start = spans.len();
        for (column, (cell, title)) in row.iter().zip(header).enumerate() {
            // A header is text too, even over a column with nothing in it.
            let is_last_chance = number + 1 == body.len() && labels[column].is_none();
            if cell.is_empty() && (title.is_empty() || !is_last_chance) {
                continue;
            }
            let style = (column == 0).then_some(Style::Bold);
            if !title.is_empty() {
                spans.extend(styled(labels[column].as_ref().unwrap_or(title), style.clone()));
                labels[column].get_or_insert_with(|| vec![Span::new(&short(title), [])]);
                let colon = if cell.is_empty() { ": —" } else { ": " };
                spans.push(Span::new(colon, Vec::from_iter(style.clone())));
            }
            spans.extend(styled(cell, style));
            spans.push(Span::new("\n", []));
        }
        spans.extend((spans.len() > start).then(|| Span::new("\n", [])));
    }
    spans
}

fn styled(cell: &Cell, outer: Option<Style>) -> impl Iterator<Item = Span> {
    cell.iter().map(move |span| Span::new(&span.text, super::nest(outer.as_slice(), &span.styles)))
}
