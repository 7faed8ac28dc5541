//! Removes the *details* from a snapshot. Those are the values of the span fields that were chosen
//! with `Builder::detail`, and may be private data such as a user's id.

use super::Snapshot;

impl Snapshot {
    /// Removes every detail, so that the snapshot can go to a client of the listener that has no
    /// token. Any new field that holds details must be cleared here too.
    pub(crate) fn remove_details(&mut self) {
        for call in &mut self.open_calls {
            call.details.clear();
        }
        for call in &mut self.slow_calls {
            call.details.clear();
            for link in &mut call.links {
                link.details.clear();
            }
            for delayed in &mut call.delayed {
                delayed.examples.clear();
            }
        }
    }
}
