//! The streams that `name_stream` has named, and the labels that their entries get.
//!
//! A stream may have several names. A span that gives one of them is labeled with that one, and so
//! are its children. A span on a thread that has the stream attached gets the latest.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::exit_guard::is_exiting_or_forked;
use super::{Streams, TimedStream};
use crate::base::sync::lock;
use crate::base::text::{MAX_BYTES, cut};
use crate::record::StreamLabels;

#[derive(Clone)]
pub(super) struct Named {
    name: Arc<str>,
    stream: Arc<TimedStream>,
    labels: Option<StreamLabels>,
}

impl Streams {
    /// Gives a stream the name that has this number, and takes it from any other.
    pub(crate) fn name(&self, number: u32, name: &str, stream: Arc<TimedStream>) {
        self.name_track(&stream, name);
        let (name, labels) = (cut(name, MAX_BYTES).into(), self.labels(name, &stream));
        let earlier =
            lock(self.named.at(number)).replace(Named { name, stream: stream.clone(), labels });
        earlier.into_iter().for_each(|earlier| self.lose_name(earlier));
        stream.set_labels(labels);
    }

    /// Has the flight recorder show a stream's times under this name.
    pub(super) fn name_track(&self, stream: &TimedStream, name: &str) {
        if let Some(timeline) = self.recorder.timeline() {
            let device =
                stream.context.device.map(|device| format!(" {device}")).unwrap_or_default();
            stream.track.store(timeline.stream(&format!("GPU{device}, stream {name}")), Relaxed);
        }
    }

    pub(crate) fn unname(&self, name: &str) {
        for (_, named) in self.named.iter() {
            let earlier = lock(named).take_if(|named| *named.name == *cut(name, MAX_BYTES));
            earlier.into_iter().for_each(|earlier| self.lose_name(earlier));
        }
    }

    fn lose_name(&self, named: Named) {
        if named.stream.labels() == named.labels {
            self.label_by_name(&named.stream);
        }
        self.let_go(named.stream);
    }

    /// Labels a stream with a name that it still has, or else with its default name.
    pub(super) fn label_by_name(&self, stream: &Arc<TimedStream>) {
        let Some(default) = self.labels(&stream.default_name(), stream) else { return };
        let of_name = |named: &Named| named.labels.filter(|_| Arc::ptr_eq(&named.stream, stream));
        let named = self.named.iter().find_map(|(_, named)| lock(named).as_ref().and_then(of_name));
        stream.set_labels(named.or(Some(default)));
    }

    /// The labels for a stream's entries, if the totals are split by stream or by device.
    fn labels(&self, name: &str, stream: &TimedStream) -> Option<StreamLabels> {
        let device = stream.context.device.map(|device| device.to_string());
        let name = Some(cut(name, MAX_BYTES));
        self.recorder.stream_labels(&[("gpu.stream", name), ("gpu.device", device.as_deref())])
    }

    pub(in crate::gpu) fn labels_of_name(&self, number: u32) -> Option<StreamLabels> {
        lock(self.named.get(number)?).as_ref()?.labels
    }

    /// The stream that a name means on the calling thread.
    pub(in crate::gpu) fn named(&self, number: u32) -> Option<Arc<TimedStream>> {
        let session = self.session.get().filter(|_| !is_exiting_or_forked())?;
        let named = lock(self.named.get(number)?).as_ref()?.stream.clone();
        if named.thread == TimedStream::thread_for(named.handle) {
            return Some(named);
        }
        // It is the per-thread stream, and was named on another thread.
        let owner = named.owner.try_read().ok()?;
        let own = session.stream(owner.as_ref()?, named.context.device)?;
        own.track.store(named.track.load(Relaxed), Relaxed);
        Some(own)
    }
}
