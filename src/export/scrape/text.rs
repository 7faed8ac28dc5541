//! Prometheus's text format, version 0.0.4.

use std::fmt::{self, Write};
use std::sync::LazyLock;

use super::Family;
use crate::export::catalogue::{Attributes, Kind, Point};
use crate::snapshot::Distribution;

/// The bounds of a classic histogram, each as a power of two in seconds and as the label `le`. They
/// go up by factors of four from 3.8 µs to 64 s, and are edges of our own buckets, so counts are exact.
static BOUNDS: LazyLock<Vec<(i32, String)>> = LazyLock::new(|| {
    (-18..=6).step_by(2).map(|power| (power, 2f64.powi(power).to_string())).collect()
});

pub(super) fn write(out: &mut String, family: &Family<'_>) -> fmt::Result {
    let Family { name, help, kind, series } = family;
    let kind = match kind {
        Kind::Count | Kind::Sum => "counter",
        Kind::Level | Kind::Holding => "gauge",
        Kind::Histogram => "histogram",
    };
    let help = help.replace('\\', r"\\").replace('\n', r"\n");
    writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
    let mut labels = String::new();
    for (attributes, point, _) in series {
        labels.clear();
        write_labels(&mut labels, attributes);
        match point {
            Point::Count(count) => sample(out, name, "", &labels, count)?,
            Point::Sum(value) | Point::Level(value) => sample(out, name, "", &labels, value)?,
            Point::Histogram(times) => histogram(out, name, &labels, times)?,
        }
    }
    Ok(())
}

/// Writes `a="1",b="2"`. Only these three characters are special in a value.
fn write_labels(out: &mut String, attributes: &Attributes) {
    for (at, (key, value)) in attributes.iter().enumerate() {
        out.extend([if at > 0 { "," } else { "" }, key, "=\""]);
        for character in value.chars() {
            match character {
                '\\' | '"' => out.extend(['\\', character]),
                '\n' => out.push_str(r"\n"),
                other => out.push(other),
            }
        }
        out.push('"');
    }
}

fn sample(
    out: &mut String,
    name: &str,
    suffix: &str,
    labels: &str,
    value: impl fmt::Display,
) -> fmt::Result {
    match labels {
        "" => writeln!(out, "{name}{suffix} {value}"),
        _ => writeln!(out, "{name}{suffix}{{{labels}}} {value}"),
    }
}

/// Every histogram has a label, for its span or its timer, so `le` always comes after a comma.
fn histogram(out: &mut String, name: &str, labels: &str, times: &Distribution) -> fmt::Result {
    let bounded = BOUNDS.iter().map(|(power, le)| (le.as_str(), times.count_up_to(*power)));
    for (le, count) in bounded.chain([("+Inf", times.count())]) {
        writeln!(out, "{name}_bucket{{{labels},le=\"{le}\"}} {count}")?;
    }
    sample(out, name, "_sum", labels, times.sum_ns as f64 / 1e9)?;
    sample(out, name, "_count", labels, times.count())
}
