//! The report's tables, as the page takes them.

use serde_json::{Value, json};

use crate::render::table::{Cell, Table};

/// `None` if it has no rows. `meaning` explains a column, given its heading in the text report.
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
        if let Some(whole) = &row[0].whole {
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

/// A heading of the text report, with its capitals. A quantile such as p50 has none.
pub(super) fn column_title(heading: &str) -> String {
    // In text, "memory" and "of" are read together. A heading that can be sorted by stands alone.
    let title = if heading == "of" { "memory size".into() } else { heading.replace("gpu", "GPU") };
    match title.split_at_checked(1) {
        Some((first, rest)) if rest.parse::<u8>().is_err() => first.to_uppercase() + rest,
        _ => title,
    }
}

/// The column by which the rows are in order, for the arrow in its heading. It is usually the one
/// that the table names, but `--sort` may have chosen another.
fn order(table: &Table, used: &[usize]) -> Option<Value> {
    let values = |column: usize| table.rows.iter().map(move |row| row[column].value);
    let falls = |column: usize| values(column).rev().is_sorted();
    let is_named = |&column: &usize| Some(&*table.headings[column]) == table.order && falls(column);
    let fits = |&column: &usize| match column {
        0 => table.rows.is_sorted_by_key(|row| &row[0].text),
        // A column that is the same all the way down is in order only by chance.
        _ => falls(column) && !values(column).is_sorted(),
    };
    let place = used.iter().position(is_named).or_else(|| used.iter().position(fits))?;
    Some(json!({"column": place, "descending": place > 0}))
}
