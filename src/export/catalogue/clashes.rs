//! Renames the labels and quantities whose names would clash in Prometheus, by adding a number.
//!
//! For example, Prometheus turns both `a.b` and `a_b` into `a_b`, so the second label is exported
//! as `a_b_2`. The label `job` is exported as `job_2`, because Prometheus sets `job` itself.
//!
//! The names depend only on the profiler's settings, and not on which rows a snapshot has.
//!
//! The taken names are `RESERVED_LABELS` in `prometheus.rs`, and the profiler's own attributes of a
//! span. Of two fields that clash with each other, the second in ASCII order is renamed. It gets
//! `_2`, or the next number that is free.

use std::collections::{BTreeMap, BTreeSet};

use super::point::{
    Attributes, DRIVER_WORK, MEMORY_KIND, MetricKind, SPAN_NAME, SPAN_TARGET, quantity_name,
    to_attributes, unit_code,
};
use super::prometheus::{RESERVED_LABELS, label_name, metric_name};
use crate::snapshot::{Identity, OVERFLOW_LABEL, Unit};

/// The name under which each field is exported. It stores only the fields that had to be renamed.
pub(super) struct ExportedNames(BTreeMap<String, String>);

impl ExportedNames {
    pub(super) fn labels(labels: &[String]) -> Self {
        let built_in = [SPAN_NAME, SPAN_TARGET, MEMORY_KIND, DRIVER_WORK, OVERFLOW_LABEL];
        let taken = built_in.into_iter().chain(RESERVED_LABELS).map(label_name).collect();
        let fields = labels.iter().map(|field| (field.as_str(), ())).collect();
        Self::new(fields, taken, |key, ()| label_name(key))
    }

    pub(super) fn quantities(quantities: &[(String, Unit)]) -> Self {
        let fields = quantities.iter().map(|(field, unit)| (field.as_str(), *unit)).collect();
        Self::new(fields, BTreeSet::new(), |field, unit| {
            metric_name(&quantity_name(field), MetricKind::Sum, unit_code(unit))
        })
    }

    /// Renames each field whose name in Prometheus is in `taken`, or is the same as an earlier
    /// field's. `in_prometheus` works that name out from the field and its unit, which for a label
    /// is `()`.
    fn new<U: Copy>(
        fields: BTreeMap<&str, U>,
        mut taken: BTreeSet<String>,
        in_prometheus: impl Fn(&str, U) -> String,
    ) -> Self {
        // First reserve the name of every field that can keep it, so that no new name takes it.
        let mut clashing = Vec::new();
        for (&field, &unit) in &fields {
            if !taken.insert(in_prometheus(field, unit)) {
                clashing.push((field, unit));
            }
        }
        let mut renamed = BTreeMap::new();
        for (field, unit) in clashing {
            for number in 2.. {
                let name = format!("{field}_{number}");
                if !fields.contains_key(name.as_str()) && taken.insert(in_prometheus(&name, unit)) {
                    renamed.insert(field.to_owned(), name);
                    break;
                }
            }
        }
        Self(renamed)
    }

    /// The name under which `field` is exported.
    pub(super) fn get<'a>(&'a self, field: &'a str) -> &'a str {
        self.0.get(field).map_or(field, String::as_str)
    }
}

/// The attributes of a span's series: its name, its target, and its labels under their exported
/// names.
pub(super) fn span_attributes(id: &Identity, label_names: &ExportedNames) -> Attributes {
    let labels = id.labels.iter().map(|(field, value)| (label_names.get(field), value.as_str()));
    to_attributes([(SPAN_NAME, &*id.name), (SPAN_TARGET, &*id.target)].into_iter().chain(labels))
}
