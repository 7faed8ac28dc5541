//! Closes our listening sockets in a forked child.
//!
//! The child has no thread to serve them. If it kept one open and outlived its parent, the port
//! would stay taken, and scrapes would wait for an answer that never comes.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use tokio::net::TcpListener;

const FREE: i32 = -1;

/// The sockets' descriptors. A process with more listeners than this leaves the rest open in a child.
#[cfg(unix)]
static DESCRIPTORS: [AtomicI32; 16] = [const { AtomicI32::new(FREE) }; 16];

/// Has a socket closed in each child that is forked while this lives. Drop it before the socket,
/// and keep both on a thread of ours, so that no child can drop them.
pub(crate) struct ClosedInChild(Option<&'static AtomicI32>);

impl ClosedInChild {
    #[cfg(unix)]
    pub(crate) fn new(socket: &TcpListener) -> Self {
        let descriptor = std::os::fd::AsRawFd::as_raw_fd(socket);
        let take =
            |place: &&AtomicI32| place.compare_exchange(FREE, descriptor, SeqCst, SeqCst).is_ok();
        Self(DESCRIPTORS.iter().find(take))
    }

    #[cfg(not(unix))]
    pub(crate) fn new(_: &TcpListener) -> Self {
        Self(None)
    }
}

impl Drop for ClosedInChild {
    fn drop(&mut self) {
        self.0.into_iter().for_each(|place| place.store(FREE, SeqCst));
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
pub(super) fn close_in_child() {
    for descriptor in DESCRIPTORS.iter().map(|place| place.swap(FREE, SeqCst)) {
        if descriptor != FREE {
            // SAFETY: its owner is on a thread that the child lacks, so nothing uses it again.
            unsafe { libc::close(descriptor) };
        }
    }
}
