//! Turns the report's tables into the page's data.

use serde_json::{Value, json};

use crate::render::table::{Cell, Table};

/// The data of one table, or `None` if it has no rows. `meaning` is given each column's heading as
/// the text report has it, and returns the tooltip for that column.
pub(super) fn table(
    title: &str,
    table: &Table,
    meaning: impl Fn(&str) -> Option<&'static str>,
) -> Option<Value> {
    let used = table.used_columns();
    let columns = used.iter().map(|&column| {
        let heading = &table.headings[column];
        let names_spans = table.rows.iter().any(|row| row[column].span.is_some());
        json!({"title": column_title(heading), "meaning": meaning(heading), "names_spans": names_spans})
    });
    let rows = table.rows.iter().map(|row| {
        let cells = used.iter().map(|&column| cell(&row[column]));
        let span = row.iter().find_map(|cell| cell.span).map(super::key);
        let mut shown = json!({"span": span, "cells": Value::from_iter(cells)});
        if let Some(whole) = &row[0].whole_name {
            shown["whole"] = whole.as_str().into();
        }
        shown
    });
    (!table.rows.is_empty()).then(|| {
        json!({
            "id": title.to_lowercase().replace(' ', "-"),
            "title": title,
            "columns": Value::from_iter(columns),
            "order": order(table, &used),
            "rows": Value::from_iter(rows),
        })
    })
}

fn cell(Cell { text, value, caveat, .. }: &Cell) -> Value {
    match (value, caveat) {
        (None, _) => json!([text]),
        (Some(value), None) => json!([text, value]),
        (Some(value), Some(caveat)) => json!([text, value, caveat]),
    }
}

/// Turns a heading of the text report into a title for the page, which begins with a capital. A
/// quantile such as `p50` stays in lower case.
pub(super) fn column_title(heading: &str) -> String {
    // The text report's table of devices has the headings "memory" and "of", which are read
    // together. On the page each column can be sorted, so each title must make sense alone.
    let title = if heading == "of" { "memory size".into() } else { heading.replace("gpu", "GPU") };
    match title.split_at_checked(1) {
        Some((first, rest)) if rest.parse::<u8>().is_err() => first.to_uppercase() + rest,
        _ => title,
    }
}

/// Finds the column by which the rows are sorted, so that the page can put an arrow in its heading.
/// It is usually the column that the table names, but `--sort` may have chosen another.
fn order(table: &Table, used: &[usize]) -> Option<Value> {
    let values = |column: usize| table.rows.iter().map(move |row| row[column].value);
    let is_descending = |column: usize| values(column).rev().is_sorted();
    let is_named =
        |&column: &usize| Some(&*table.headings[column]) == table.order && is_descending(column);
    let fits = |&column: &usize| match column {
        0 => table.rows.is_sorted_by_key(|row| &row[0].text),
        // A column that has the same value in every row does not count as sorted.
        _ => is_descending(column) && !values(column).is_sorted(),
    };
    let index = used.iter().position(is_named).or_else(|| used.iter().position(fits))?;
    Some(json!({"column": index, "descending": index > 0}))
}
