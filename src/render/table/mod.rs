//! A table of a report, and how it is written as aligned columns of text.

mod cell;

use std::fmt;

use unicode_width::UnicodeWidthStr;

pub(crate) use self::cell::Cell;

/// How many rows a table shows before it folds the rest into one line, unless the report is full.
const MAX_ROWS: usize = 20;

/// Splits rows into those to show, and the *tail* that is folded into one line such as `… 7 more`.
/// A single row is never folded, since that would save no line.
pub(super) fn split_tail<T>(rows: &[T], full: bool) -> (&[T], &[T]) {
    let shown = if full || rows.len() <= MAX_ROWS + 1 { rows.len() } else { MAX_ROWS };
    rows.split_at(shown)
}

/// Headings and rows. The first column is aligned to the left, as text, and the others to the
/// right, as numbers. An empty column is not shown, and nor is a table with no rows.
pub(crate) struct Table {
    pub(super) headings: Vec<String>,
    pub(super) rows: Vec<Vec<Cell>>,
    /// The heading of the column by which the rows are sorted, largest first.
    #[cfg_attr(not(feature = "html"), allow(dead_code))]
    pub(super) order: Option<&'static str>,
}

impl Table {
    pub(crate) fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        let headings = headings.into_iter().map(String::from).collect();
        Self { headings, rows: Vec::new(), order: None }
    }

    /// Makes a table that has the `cells` of each of `rows`. Unless `full` is set, the end of a
    /// long table is folded into one line.
    pub(crate) fn of<T, C: Into<Cell>, const N: usize>(
        headings: [&str; N],
        rows: &[T],
        full: bool,
        cells: impl Fn(&T) -> [C; N],
    ) -> Self {
        let (shown, tail) = split_tail(rows, full);
        let mut table = Self::new(headings);
        for row in shown {
            table.row(cells(row));
        }
        if !tail.is_empty() {
            table.row([super::more(tail.len())]);
        }
        table
    }

    /// Notes that the rows are already sorted by this column, largest first, so that the page can
    /// put an arrow in its heading.
    pub(crate) fn ordered_by(self, heading: &'static str) -> Self {
        Self { order: Some(heading), ..self }
    }

    /// Adds a row. If it has fewer cells than there are headings, the rest are blank.
    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        let mut cells: Vec<Cell> = cells.into_iter().map(Into::into).collect();
        cells.resize(self.headings.len(), Cell::default());
        self.rows.push(cells);
    }

    /// The indexes of the columns to show: the first, and each other column that has any text.
    pub(super) fn used_columns(&self) -> Vec<usize> {
        let is_used = |&column: &usize| {
            column == 0 || self.rows.iter().any(|row| !row[column].text.is_empty())
        };
        (0..self.headings.len()).filter(is_used).collect()
    }

    /// The texts of the headings and then of each row, without the empty columns. A table with no
    /// rows gives nothing, not even its headings.
    pub(crate) fn cells(&self) -> Vec<Vec<&str>> {
        if self.rows.is_empty() {
            return Vec::new();
        }
        let used = self.used_columns();
        let headings = used.iter().map(|&column| self.headings[column].as_str()).collect();
        let mut lines = vec![headings];
        for row in &self.rows {
            lines.push(used.iter().map(|&column| row[column].text.as_str()).collect());
        }
        lines
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rows = self.cells();
        let Some(headings) = rows.first() else { return Ok(()) };
        let widest = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..headings.len()).map(widest).collect();
        writeln!(f)?;
        for row in &rows {
            let mut line = row[0].to_owned() + &" ".repeat(widths[0] - row[0].width());
            for (cell, width) in row.iter().zip(&widths).skip(1) {
                line += &" ".repeat(2 + width - cell.width());
                line += cell;
            }
            writeln!(f, "{}", line.trim_end_matches(' '))?;
        }
        Ok(())
    }
}
