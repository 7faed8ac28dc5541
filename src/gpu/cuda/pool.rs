//! Reads the memory pools of the devices that streams are on.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::Session;
use crate::base::sync::lock;
use crate::snapshot::MemoryPool;

/// The latest reading for each device, which outlasts its streams.
#[derive(Default)]
pub(super) struct Pools(Mutex<BTreeMap<i32, MemoryPool>>);

impl Pools {
    /// A pool that has never been used is left out.
    pub(super) fn read(&self, session: &Session) -> Vec<MemoryPool> {
        let mut streams =
            if session.is_stopping() { Vec::new() } else { lock(&session.streams).clone() };
        streams.sort_by_key(|stream| stream.context.device);
        streams.dedup_by_key(|stream| stream.context.device);
        for stream in streams {
            let owner = stream.owner.try_read().ok().filter(|owner| owner.is_some());
            if let (Some(_), Some(device)) = (&owner, stream.context.device)
                && let Ok(Some(pool)) =
                    session.call(stream.context.handle, || session.driver.memory_pool(device))
            {
                lock(&self.0).insert(device, pool);
            }
        }
        // We may have held a stream just as the collector looked for unused ones.
        session.wake();
        lock(&self.0).values().filter(|pool| pool.peak_reserved_bytes > 0).cloned().collect()
    }
}
