//! The methods that the `nvtx` feature adds to the builder.

use super::Builder;

/// Settings of the `nvtx` feature.
impl Builder {
    /// Names the NVTX domain, which is the row that Nsight shows the ranges in. The default is
    /// `tracing-gpu`.
    ///
    /// With no tool attached, the profiler makes no NVTX call after start-up.
    ///
    /// The span fields `nvtx.color`, `nvtx.category` and `nvtx.payload` also work without their
    /// prefix, unless they are `%` or `?` values. A value that is recorded later applies from the
    /// next entry. There can be 1,000 names of categories, and a further one counts in
    /// `Health::values_refused`.
    pub fn nvtx_domain(mut self, name: impl Into<String>) -> Self {
        self.nvtx.domain = name.into();
        self
    }

    /// Sets whether each `tracing` event that passes the [filter](Self::filter) becomes an NVTX
    /// mark, while a tool such as Nsight is attached. The default is `false`.
    ///
    /// A mark has the event's message and its `nvtx.*` fields.
    pub fn nvtx_marks(mut self, on: bool) -> Self {
        self.nvtx.marks = on;
        self
    }
}
