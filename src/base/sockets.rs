//! Closes our listening sockets in a forked child.
//!
//! The child has no thread to serve them. If it kept one open and outlived its parent, the port
//! would stay taken, and scrapes would wait for an answer that never comes.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use tokio::net::TcpListener;

/// Marks an element of `DESCRIPTORS` that holds no descriptor.
const FREE: i32 = -1;

/// The sockets' descriptors. A process with more listeners than this leaves the rest open in a
/// child.
#[cfg(unix)]
static DESCRIPTORS: [AtomicI32; 16] = [const { AtomicI32::new(FREE) }; 16];

/// While this value lives, each forked child closes its copy of a socket. Drop the value before the
/// socket. Keep both on one of the profiler's threads, which a child lacks, so that no child can
/// drop them.
pub(crate) struct ClosedInChild(Option<&'static AtomicI32>);

impl ClosedInChild {
    #[cfg(unix)]
    pub(crate) fn new(socket: &TcpListener) -> Self {
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(socket);
        for slot in &DESCRIPTORS {
            if slot.compare_exchange(FREE, descriptor, SeqCst, SeqCst).is_ok() {
                return Self(Some(slot));
            }
        }
        Self(None)
    }

    #[cfg(not(unix))]
    pub(crate) fn new(_: &TcpListener) -> Self {
        Self(None)
    }
}

impl Drop for ClosedInChild {
    fn drop(&mut self) {
        if let Some(slot) = self.0 {
            slot.store(FREE, SeqCst);
        }
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
pub(super) fn close_in_child() {
    for slot in &DESCRIPTORS {
        let descriptor = slot.swap(FREE, SeqCst);
        if descriptor != FREE {
            // SAFETY: the socket's owner is on a thread that the child lacks, so nothing uses the
            // descriptor again.
            unsafe { libc::close(descriptor) };
        }
    }
}
