//! Writes Prometheus's text format, version 0.0.4.

use std::fmt::{self, Write};

use super::family::Family;
use crate::export::catalogue::buckets::cumulative_counts;
use crate::export::catalogue::{Attributes, MetricKind, Point};

pub(super) fn write(out: &mut String, family: &Family<'_>) -> fmt::Result {
    let Family { name, help, kind, bounds, series } = family;
    let kind = match kind {
        MetricKind::Count | MetricKind::Sum => "counter",
        MetricKind::Gauge | MetricKind::UpDownCounter => "gauge",
        MetricKind::Histogram => "histogram",
    };
    let help = help.replace('\\', r"\\").replace('\n', r"\n");
    writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
    // The end of each bucket's labels, such as `,le="0.5"} `. It can always start with a comma,
    // because every histogram has another label, for its span or its timer.
    let tops = bounds.iter().map(|bound| bound.seconds.to_string()).chain(["+Inf".to_owned()]);
    let endings = Vec::from_iter(tops.map(|top| format!(",le=\"{top}\"}} ")));
    let (mut labels, mut digits) = (String::new(), itoa::Buffer::new());
    for (attributes, point, _) in series {
        labels.clear();
        write_labels(&mut labels, attributes);
        match point {
            Point::Count(count) => sample(out, name, "", &labels, count)?,
            Point::Sum(value) | Point::Level(value) => sample(out, name, "", &labels, value)?,
            Point::Histogram(times) => {
                for (ending, count) in endings.iter().zip(cumulative_counts(bounds, times)) {
                    out.extend([name, "_bucket{", &labels, ending, digits.format(count), "\n"]);
                }
                sample(out, name, "_sum", &labels, times.sum_ns as f64 / 1e9)?;
                sample(out, name, "_count", &labels, times.count())?;
            }
        }
    }
    Ok(())
}

/// Writes labels as `a="1",b="2"`. Only a backslash, a quote and a line feed need an escape in a
/// value.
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

/// Writes one line, such as `name_sum{a="1"} 2.5`.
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
