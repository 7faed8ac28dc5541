//! Works out once for each callsite what its fields mean, so that no hook has to compare the names
//! of fields.

use tracing_core::Metadata;

use super::{LayerState, metric_options};
use crate::gpu;
use crate::nvtx;
use crate::record::{VariantId, VariantPart};

/// What one field is used for. It may be several things, such as a label and an NVTX category.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct FieldRole {
    /// The field's position among the profiler's labels, if it is a label.
    pub(super) label: Option<VariantPart>,
    /// The field's position among the profiler's quantities, if it is a quantity.
    pub(super) quantity: Option<u8>,
    /// The field's position among the profiler's details, if it is a detail.
    pub(super) detail: Option<u8>,
    pub(super) special: Option<SpecialField>,
}

/// A field whose name has a fixed meaning.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SpecialField {
    /// `gpu.name`, which replaces the span's name.
    Name,
    /// `otel.status_code`, which can say that the span has failed.
    Status,
    StreamChoice(gpu::StreamField),
    MetricOption(metric_options::MetricField),
    Nvtx(nvtx::Field),
}

/// What the spans of one callsite have in common.
pub(super) struct CallsiteInfo {
    pub(super) metadata: &'static Metadata<'static>,
    /// The variant that a span of this callsite has before any field is read. A *variant* is a
    /// callsite together with a `gpu.name` and the values of the span's own labels.
    pub(super) variant: VariantId,
    /// The role of each field. It is empty if we read none of them.
    pub(super) roles: Box<[FieldRole]>,
}

/// The address of a callsite's metadata, which identifies the callsite.
#[inline]
pub(super) fn address(metadata: &Metadata<'_>) -> usize {
    std::ptr::from_ref(metadata).addr()
}

impl LayerState {
    /// The callsite's number in `callsites`. The callsite is added there at its first span.
    pub(super) fn callsite_number(&self, metadata: &'static Metadata<'static>) -> u32 {
        let is_it = |info: &CallsiteInfo| std::ptr::eq(info.metadata, metadata);
        self.callsites
            .number(address(metadata), is_it, || true, || self.describe_callsite(metadata))
            .unwrap_or(0)
    }

    /// The role of each field of a callsite. It is empty if we read none of the fields.
    #[inline]
    pub(super) fn roles(&self, callsite_number: u32) -> &[FieldRole] {
        self.callsites.values.get(callsite_number).map_or(&[], |info| &info.roles)
    }

    /// The callsite of a variant. `add_callsite` below adds each callsite to the recorder's table
    /// as it is added to ours, so a callsite has the same number in both.
    pub(super) fn callsite_of(&self, variant: VariantId) -> Option<&CallsiteInfo> {
        self.callsites.values.get(self.recorder.variants.callsite(variant))
    }

    fn describe_callsite(&self, metadata: &'static Metadata<'static>) -> CallsiteInfo {
        let mut roles: Vec<FieldRole> =
            metadata.fields().iter().map(|field| self.role(field.name())).collect();
        let labels = roles.iter().filter_map(|role| role.label).collect();
        let variants = &self.recorder.variants;
        let variant = variants.add_callsite(metadata.target(), metadata.name(), labels);
        self.gpu.sampling.add_callsite(variants.callsite(variant), metadata);
        if roles.iter().all(|role| *role == FieldRole::default()) {
            roles.clear();
        }
        CallsiteInfo { metadata, variant, roles: roles.into() }
    }

    fn role(&self, field: &str) -> FieldRole {
        // The field `r#type` has that name up to tracing 0.1.41, and is `type` in later versions.
        let is_field = |name: &str| name.replace("r#", "") == field.replace("r#", "");
        let schema = &self.recorder.schema;
        let label = schema.labels.iter().position(|name| is_field(name));
        let quantity = schema.quantities.iter().position(|(name, _)| is_field(name));
        let detail = schema.details.iter().position(|name| is_field(name));
        let special = match field {
            "gpu.name" => Some(SpecialField::Name),
            "otel.status_code" => Some(SpecialField::Status),
            _ => None,
        };
        let nvtx = || nvtx::Field::named(field).filter(|_| self.nvtx.is_some());
        FieldRole {
            label: label.map(|at| VariantPart(at as u8)),
            quantity: quantity.map(|at| at as u8),
            detail: detail.map(|at| at as u8),
            special: special
                .or_else(|| gpu::StreamField::named(field).map(SpecialField::StreamChoice))
                .or_else(|| {
                    metric_options::MetricField::named(field).map(SpecialField::MetricOption)
                })
                .or_else(|| nvtx().map(SpecialField::Nvtx)),
        }
    }
}
