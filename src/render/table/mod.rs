//! Aligned columns of text.

mod cell;

use std::fmt;

use unicode_width::UnicodeWidthStr;

pub(crate) use self::cell::Cell;

const MAX_ROWS: usize = 20;

/// The rows to show, and the tail to fold. A tail of one would save nothing.
pub(super) fn split<T>(rows: &[T], full: bool) -> (&[T], &[T]) {
    rows.split_at(if full || rows.len() <= MAX_ROWS + 1 { rows.len() } else { MAX_ROWS })
}

/// The first column is text, and the others are numbers. A column with nothing in it is left
/// out, and so is a table with no rows.
pub(crate) struct Table {
    pub(super) headings: Vec<String>,
    pub(super) rows: Vec<Vec<Cell>>,
    #[cfg_attr(not(feature = "html"), allow(dead_code))]
    pub(super) order: Option<&'static str>,
}

impl Table {
    pub(crate) fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        let headings = headings.into_iter().map(String::from).collect();
        Self { headings, rows: Vec::new(), order: None }
    }

    /// A row for each of `rows`, and one line for the tail.
    pub(crate) fn of<T, C: Into<Cell>, const N: usize>(
        headings: [&str; N],
        rows: &[T],
        full: bool,
        cells: impl Fn(&T) -> [C; N],
    ) -> Self {
        let (shown, tail) = split(rows, full);
        let mut table = Self::new(headings);
        shown.iter().for_each(|row| table.row(cells(row)));
        if !tail.is_empty() {
            table.row([super::more(tail.len())]);
        }
        table
    }

    /// Names the column by which the rows fall, so that the page can mark it.
    pub(crate) fn ordered_by(self, heading: &'static str) -> Self {
        Self { order: Some(heading), ..self }
    }

    /// Cells that are left off the end are blank.
    pub(crate) fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        let mut cells: Vec<Cell> = cells.into_iter().map(Into::into).collect();
        cells.resize(self.headings.len(), Cell::default());
        self.rows.push(cells);
    }

    /// The first column, and the others that have something in them.
    pub(super) fn used_columns(&self) -> Vec<usize> {
        let is_used = |&column: &usize| {
            column == 0 || self.rows.iter().any(|row| !row[column].text.is_empty())
        };
        (0..self.headings.len()).filter(is_used).collect()
    }

    /// The headings and then the rows, without the empty columns. Nothing, if there are no rows.
    pub(crate) fn cells(&self) -> Vec<Vec<&str>> {
        let used = self.used_columns();
        let headings = used.iter().map(|&column| self.headings[column].as_str()).collect();
        let rows = (self.rows.iter())
            .map(|row| used.iter().map(|&column| row[column].text.as_str()).collect());
        (!self.rows.is_empty()).then_some(headings).into_iter().chain(rows).collect()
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
