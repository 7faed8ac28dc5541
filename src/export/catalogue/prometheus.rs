//! The names that Prometheus gives to OpenTelemetry's attributes and metrics.
//!
//! These are the rules of its default translation, `UnderscoreEscapingWithSuffixes`. Its versions
//! and settings differ in how they treat underscores in a label. This file follows the rules that
//! map the most names to the same result. So two names that differ here differ in every version.

use super::point::MetricKind;

/// The labels that Prometheus sets itself. Each replaces any attribute of the same name.
pub(crate) const RESERVED_LABELS: [&str; 9] = [
    "job",
    "instance",
    "le",
    "__name__",
    "__type__",
    "__unit__",
    "otel_scope_name",
    "otel_scope_version",
    "otel_scope_schema_url",
];

/// The label for an attribute's key: `span.name` becomes `span_name`, and `2d` becomes `key_2d`.
pub(crate) fn label_name(key: &str) -> String {
    let mut name = String::new();
    for c in key.chars() {
        if c.is_ascii_alphanumeric() {
            name.push(c);
        } else if !name.ends_with('_') {
            name.push('_');
        }
    }
    match name.chars().next() {
        Some('0'..='9') => format!("key_{name}"),
        Some('_') => format!("key{name}"),
        _ => name,
    }
}

/// Prometheus's name for a metric: the counter `span.time` in `s` becomes
/// `span_time_seconds_total`.
pub(crate) fn metric_name(name: &str, kind: MetricKind, unit: &str) -> String {
    let is_separator = |c: char| !c.is_ascii_alphanumeric();
    let mut words: Vec<&str> = name.split(is_separator).filter(|word| !word.is_empty()).collect();
    words.extend(unit_word(unit).filter(|word| !words.contains(word)));
    let suffix = match kind {
        MetricKind::Count | MetricKind::Sum => Some("total"),
        MetricKind::Gauge if unit == "1" => Some("ratio"),
        _ => None,
    };
    // If the name already has the suffix as one of its words, that word moves to the end.
    words.retain(|&word| Some(word) != suffix);
    words.extend(suffix);
    words.join("_")
}

/// The word that Prometheus adds to a name for this unit. It adds none for `1` or a unit in braces.
fn unit_word(unit: &str) -> Option<&'static str> {
    match unit {
        "s" => Some("seconds"),
        "By" => Some("bytes"),
        "W" => Some("watts"),
        "J" => Some("joules"),
        "Cel" => Some("celsius"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_named_as_prometheus_names_them() {
        assert_eq!(
            ["span.name", "a-.b", "café", "2d", "_a", "Up"].map(label_name),
            ["span_name", "a_b", "caf_", "key_2d", "key_a", "Up"]
        );
    }

    #[test]
    fn metrics_are_named_as_prometheus_names_them() {
        for (name, kind, unit, expected) in [
            ("span.self_time", MetricKind::Sum, "s", "span_self_time_seconds_total"),
            ("span.entries", MetricKind::Count, "{entry}", "span_entries_total"),
            ("q.total_-tokens", MetricKind::Sum, "1", "q_tokens_total"),
            ("q.bytes_read", MetricKind::Sum, "By", "q_bytes_read_total"),
            ("hw.gpu.utilization", MetricKind::Gauge, "1", "hw_gpu_utilization_ratio"),
            ("hw.gpu.memory.usage", MetricKind::UpDownCounter, "By", "hw_gpu_memory_usage_bytes"),
            ("timer.duration", MetricKind::Histogram, "s", "timer_duration_seconds"),
        ] {
            assert_eq!(metric_name(name, kind, unit), expected);
        }
    }
}
