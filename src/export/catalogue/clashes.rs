//! Gives a number to each label or quantity whose name would clash with another in Prometheus.
//!
//! Names are chosen from the profiler's settings alone, so they do not depend on which rows exist.

use std::collections::{BTreeMap, BTreeSet};

use super::prometheus::{RESERVED_LABELS, label_name, metric_name};
use super::{DRIVER_WORK, Kind, MEMORY_KIND, SPAN_NAME, SPAN_TARGET, quantity_name, unit_code};
use crate::snapshot::OVERFLOW_LABEL;
use crate::snapshot::Unit;

/// The exported names of the fields that cannot keep their own.
pub(super) struct Renamed(BTreeMap<String, String>);

impl Renamed {
    pub(super) fn labels(labels: &[String]) -> Self {
        let ours = [SPAN_NAME, SPAN_TARGET, MEMORY_KIND, DRIVER_WORK, OVERFLOW_LABEL];
        let taken = ours.into_iter().chain(RESERVED_LABELS).map(label_name).collect();
        let fields = labels.iter().map(|field| (field.as_str(), ())).collect();
        Self::new(fields, taken, |key, ()| label_name(key))
    }

    pub(super) fn quantities(quantities: &[(String, Unit)]) -> Self {
        let fields = quantities.iter().map(|(field, unit)| (field.as_str(), *unit)).collect();
        Self::new(fields, BTreeSet::new(), |field, unit| {
            metric_name(&quantity_name(field), Kind::Sum, unit_code(unit))
        })
    }

    /// Renames each of `fields` whose name `in_prometheus` is `taken`, or is that of an earlier field.
    fn new<T: Copy>(
        mut fields: BTreeMap<&str, T>,
        mut taken: BTreeSet<String>,
        in_prometheus: impl Fn(&str, T) -> String,
    ) -> Self {
        let own_names: BTreeSet<&str> = fields.keys().copied().collect();
        // All that can keep their names do so first, so that a new name displaces none of them.
        fields.retain(|field, &mut detail| !taken.insert(in_prometheus(field, detail)));
        let rename = |(field, detail): (&str, T)| {
            let mut names = (2..).map(|number| format!("{field}_{number}"));
            let free = names.find(|name| {
                !own_names.contains(name.as_str()) && taken.insert(in_prometheus(name, detail))
            })?;
            Some((field.to_owned(), free))
        };
        Self(fields.into_iter().filter_map(rename).collect())
    }

    /// The name under which `field` is exported.
    pub(super) fn get<'a>(&'a self, field: &'a str) -> &'a str {
        self.0.get(field).map_or(field, String::as_str)
    }
}
