//! Takes the values of the fields that were chosen with `Builder::detail` out of a snapshot.

use super::Snapshot;

impl Snapshot {
    /// Leaves what a reader who has not logged in may see. A new place for details needs a line here.
    pub(crate) fn remove_details(&mut self) {
        for call in &mut self.open_calls {
            call.details.clear();
        }
        for call in &mut self.slow_calls {
            call.details.clear();
            call.links.iter_mut().for_each(|link| link.details.clear());
            call.delayed.iter_mut().for_each(|delayed| delayed.examples.clear());
        }
    }
}
