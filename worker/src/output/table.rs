//! Renders tables, and formats their cells.

use super::text::{OutputStream, StyledText, Tone, wrapped};
use jiff::Timestamp;
use slipway_policy::text::period::Period;

/// The widest column. In a pipe, a wider cell shifts only the rest of its own row.
const MAX_COLUMN_WIDTH: usize = 70;
const GAP: usize = 2;
/// The least room for a row's last cell. With less, that cell goes beneath the row.
const MIN_LAST_COLUMN_WIDTH: usize = 24;
const MIN_COLUMN_WIDTH: usize = 12;

/// Renders a table that fits the terminal. The last column is free text, and wraps.
pub fn table(titles: &[&str], rows: impl IntoIterator<Item = Vec<StyledText>>) -> StyledText {
    let heading = titles.iter().map(|title| Tone::Strong.paint(title)).collect();
    fitted(std::iter::once(heading).chain(rows).collect(), OutputStream::Out.width())
}

fn fitted(rows: Vec<Vec<StyledText>>, screen: Option<usize>) -> StyledText {
    let plain = |cell: &StyledText| cell.to_string().replace('\n', " ");
    let last = rows[0].len() - 1;
    let natural = |column: usize| {
        rows.iter()
            .map(|row| plain(&row[column]).chars().count().min(MAX_COLUMN_WIDTH))
            .max()
            .unwrap_or(0)
    };
    let mut widths: Vec<usize> = (0..last).map(natural).collect();
    let taken = |widths: &[usize]| widths.iter().map(|width| width + GAP).sum::<usize>();
    while screen.is_some_and(|screen| taken(&widths) > screen + GAP)
        && let Some(widest) = widths.iter_mut().filter(|width| **width > MIN_COLUMN_WIDTH).max()
    {
        *widest -= 1;
    }
    let mut text = StyledText::default();
    let taken = taken(&widths);
    for (index, row) in rows.iter().enumerate() {
        let mut padding = 0;
        for (cell, width) in row.iter().zip(&widths) {
            let shown = if screen.is_some() { elided(plain(cell), *width) } else { plain(cell) };
            text += " ".repeat(padding);
            padding = width.saturating_sub(shown.chars().count()) + GAP;
            text += cell.tone().paint(shown);
        }
        let rest = plain(&row[last]);
        let room = screen.map(|screen| screen.saturating_sub(taken));
        let lines = match screen.zip(room).filter(|(_, room)| rest.chars().count() > *room) {
            _ if rest.is_empty() => String::new(),
            None => " ".repeat(padding) + &rest,
            Some((_, room @ MIN_LAST_COLUMN_WIDTH..)) => {
                " ".repeat(padding)
                    + &wrapped(&rest, room, "", "").join(&format!("\n{:taken$}", ""))
            }
            Some(_) if index == 0 => String::new(),
            Some((screen, _)) => format!("\n{}", wrapped(&rest, screen, "    ", "    ").join("\n")),
        };
        text += row[last].tone().paint(lines) + "\n";
    }
    text
}

/// Shortens a cell to `width` by cutting its middle, since names differ most at their ends.
fn elided(cell: String, width: usize) -> String {
    let letters: Vec<char> = cell.chars().collect();
    if letters.len() <= width {
        return cell;
    }
    let start = &letters[..width / 3];
    let end = &letters[letters.len() - (width - width / 3 - 1)..];
    start.iter().chain(&['…']).chain(end).collect()
}

pub fn time(at: Timestamp) -> String {
    format!("{at:.0}")
}

/// Formats a time for a table: relative on a terminal, and absolute in a pipe, which may be read
/// much later.
pub fn table_time(at: Timestamp) -> String {
    let now = Timestamp::now();
    let largest_unit = |period: Period| match period.0.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    };
    match OutputStream::Out.width() {
        None => time(at),
        Some(_) if at > now => format!("in {}", largest_unit(Period::between(now, at))),
        Some(_) => format!("{} ago", largest_unit(Period::between(at, now))),
    }
}

pub fn or_dash(cell: Option<impl ToString>) -> StyledText {
    cell.map_or_else(|| Tone::Quiet.paint("-"), |cell| cell.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_fits_any_usual_width_and_loses_no_word_of_a_reason() {
        let reason =
            "the claim is mounted by a pod that another team has started in this namespace";
        let long = format!("PersistentVolumeClaim/shop/{}-0", "data".repeat(15));
        let rows = [
            ["OBJECT", "STATUS", "REASON"],
            [&long, "TERMINATING", reason],
            ["Pod/a", "READY", ""],
        ];
        for screen in [60, 80, 120, 200] {
            let rows = rows.iter().map(|row| row.map(StyledText::from).into()).collect();
            let text = fitted(rows, Some(screen)).to_string();
            assert!(text.lines().all(|line| line.chars().count() <= screen), "{text}");
            assert!(
                text.split_whitespace().collect::<Vec<_>>().join(" ").contains(reason),
                "{text}"
            );
        }
    }
}
