//! The names that `name_stream` gives to streams, and the labels that follow from those names.
//!
//! A stream may have several names. A span that chooses the stream by one of them, as with
//! `gpu.stream = "copy"`, is labeled with that name, and so are its children. A span that is on the
//! stream because its thread has it attached is labeled with the stream's latest name.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::exit_guard::is_exiting_or_forked;
use super::streams::Streams;
use super::timed_stream::TimedStream;
use crate::base::sync::lock;
use crate::base::text::{MAX_BYTES, cut};
use crate::record::StreamLabels;

/// One name, and the stream that has it.
#[derive(Clone)]
pub(super) struct NamedStream {
    name: Arc<str>,
    stream: Arc<TimedStream>,
    /// The labels of the entries that choose the stream by this name.
    labels: Option<StreamLabels>,
}

impl Streams {
    /// Gives `stream` a name, whose number is `number`. Any stream that had this name loses it.
    pub(crate) fn name(&self, number: u32, name: &str, stream: Arc<TimedStream>) {
        self.name_in_timeline(&stream, name);
        let (name, labels) = (cut(name, MAX_BYTES).into(), self.labels_for(name, &stream));
        let named = NamedStream { name, stream: stream.clone(), labels };
        let earlier = lock(self.named.at(number)).replace(named);
        if let Some(earlier) = earlier {
            self.drop_name(earlier);
        }
        stream.set_labels(labels);
    }

    /// Has the flight recorder show a stream's times under this name.
    pub(super) fn name_in_timeline(&self, stream: &TimedStream, name: &str) {
        if let Some(timeline) = self.recorder.timeline() {
            let device =
                stream.context.device.map(|device| format!(" {device}")).unwrap_or_default();
            let number = timeline.stream(&format!("GPU{device}, stream {name}"));
            stream.timeline_number.store(number, Relaxed);
        }
    }

    /// Takes a name away from the stream that has it.
    pub(crate) fn unname(&self, name: &str) {
        for (_, named) in self.named.iter() {
            let removed = lock(named).take_if(|named| *named.name == *cut(name, MAX_BYTES));
            if let Some(removed) = removed {
                self.drop_name(removed);
            }
        }
    }

    /// Finishes with a name that has been taken out of the table. If its stream was labeled with
    /// that name, the stream gets other labels.
    fn drop_name(&self, named: NamedStream) {
        if named.stream.labels() == named.labels {
            self.relabel(&named.stream);
        }
        self.release(named.stream);
    }

    /// Labels a stream with any name that it still has, or else with its default name.
    pub(super) fn relabel(&self, stream: &Arc<TimedStream>) {
        let Some(mut labels) = self.labels_for(&stream.default_name(), stream) else { return };
        for (_, named) in self.named.iter() {
            if let Some(named) = &*lock(named)
                && Arc::ptr_eq(&named.stream, stream)
                && let Some(labels_of_name) = named.labels
            {
                labels = labels_of_name;
                break;
            }
        }
        stream.set_labels(Some(labels));
    }

    /// The labels for the entries of a stream that goes by `name`. It gives `None` unless the
    /// totals are split by stream or by device.
    fn labels_for(&self, name: &str, stream: &TimedStream) -> Option<StreamLabels> {
        let device = stream.context.device.map(|device| device.to_string());
        let name = Some(cut(name, MAX_BYTES));
        self.recorder.stream_labels(&[("gpu.stream", name), ("gpu.device", device.as_deref())])
    }

    /// The labels of the entries that choose their stream by the name with this number.
    pub(super) fn labels_of_name(&self, number: u32) -> Option<StreamLabels> {
        lock(self.named.get(number)?).as_ref()?.labels
    }

    /// The stream that the name with this number means on the calling thread.
    pub(super) fn stream_of_name(&self, number: u32) -> Option<Arc<TimedStream>> {
        let session = self.session.get()?;
        if is_exiting_or_forked() {
            return None;
        }
        let named = lock(self.named.get(number)?).as_ref()?.stream.clone();
        if named.thread == TimedStream::thread_for(named.handle) {
            return Some(named);
        }
        // Another thread gave this name to CUDA's per-thread stream. Here the same handle means
        // this thread's own stream, which needs its own state.
        let owner = named.owner.try_read().ok()?;
        let own = session.find_or_add_stream(owner.as_ref()?, named.context.device)?;
        own.timeline_number.store(named.timeline_number.load(Relaxed), Relaxed);
        Some(own)
    }
}
