//! The methods that the `nvtx` feature adds to the builder.

use super::Builder;

/// Settings of the `nvtx` feature.
impl Builder {
    /// Names the NVTX domain, which is the row that Nsight shows the ranges in. The default is
    /// `tracing-gpu`.
    pub fn nvtx_domain(mut self, name: impl Into<String>) -> Self {
        self.nvtx.domain = name.into();
        self
    }

    /// Sets whether each `tracing` event that passes the [filter](Self::filter) becomes an NVTX
    /// mark, while a tool such as Nsight is attached. The default is `false`.
    pub fn nvtx_marks(mut self, on: bool) -> Self {
        self.nvtx.marks = on;
        self
    }
}
