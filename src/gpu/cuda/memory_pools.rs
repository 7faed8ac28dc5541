//! Reads how much memory CUDA's pool has reserved and used, on each device that has a timed stream.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::session::Session;
use crate::base::sync::lock;
use crate::snapshot::MemoryPool;

/// The latest reading for each device. It is kept after the device's streams have been closed.
#[derive(Default)]
pub(super) struct MemoryPools(Mutex<BTreeMap<i32, MemoryPool>>);

impl MemoryPools {
    /// Takes a new reading of each device that has an open stream, and returns the latest reading
    /// of every device. A pool that has never been used is left out.
    pub(super) fn read(&self, session: &Session) -> Vec<MemoryPool> {
        let mut streams =
            if session.must_stop() { Vec::new() } else { lock(&session.streams).clone() };
        streams.sort_by_key(|stream| stream.context.device);
        streams.dedup_by_key(|stream| stream.context.device);
        for stream in streams {
            // While we hold the owner's lock, the collector cannot drop it, so the context is
            // valid.
            if let Ok(owner) = stream.owner.try_read()
                && owner.is_some()
                && let Some(device) = stream.context.device
                && let Ok(Some(pool)) = session
                    .call_driver(stream.context.handle, || session.driver.memory_pool(device))
            {
                lock(&self.0).insert(device, pool);
            }
        }
        // If the collector looked for unused streams just now, our references made them seem used.
        session.wake_after_release();
        lock(&self.0).values().filter(|pool| pool.peak_reserved_bytes > 0).cloned().collect()
    }
}
