//! What the `nvtx` feature adds to the builder.

use super::Builder;

/// Settings of the `nvtx` feature.
impl Builder {
    /// Names the NVTX domain, which is the row that Nsight shows the ranges in. The default is
    /// `tracing-gpu`.
    pub fn nvtx_domain(mut self, name: impl Into<String>) -> Self {
        self.nvtx.domain = name.into();
        self
    }

    /// Turns the events that the [filter](Self::filter) passes into NVTX marks, while a tool is
    /// attached. Off by default.
    pub fn nvtx_marks(mut self, on: bool) -> Self {
        self.nvtx.marks = on;
        self
    }
}
