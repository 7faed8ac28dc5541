//! Start-up: makes the layer and the profiler from the builder's settings, and installs them.

use std::sync::Arc;

use tracing_core::{Dispatch, dispatcher};
use tracing_subscriber::{Layer, Registry};

use super::outputs::Outputs;
use super::sources::Sources;
use super::{Builder, Profiler, ProfilerGuard};
use crate::base::clock::Clock;
use crate::devices::Sampler;
use crate::export::files::{ReportFile, ReportFiles};
use crate::export::{Output, Ranks, StderrReport};
use crate::gpu::StreamTiming;
use crate::layer::{Beside, GpuLayer, LayerState, SpanFilter, Standalone};
use crate::nvtx;
use crate::record::Recorder;
use crate::record::instruments::Instruments;
use crate::snapshot::{Error, ErrorKind, ExportState};

impl Builder {
    /// Makes the layer and its profiler, without installing anything. Use it if you build the
    /// subscriber yourself, and give the layer [`Profiler::filter`] as its filter.
    ///
    /// To add the layer while the program runs, use tracing-subscriber's `reload::Layer`, and call
    /// `.with_filter(profiler.filter())` on that wrapper. With the filter inside the wrapper,
    /// tracing-subscriber panics about a `FilterId`. Do not put back a layer that you have taken
    /// out, since spans that closed meanwhile would stay in flight.
    ///
    /// Two profilers keep their totals apart. Give each its own `nvtx_domain`.
    ///
    /// # Errors
    ///
    /// If an argument was bad, a report file cannot be written, or the listener cannot be started
    /// at its address.
    pub fn build(self) -> Result<(GpuLayer, Profiler), Error> {
        let settings = self.checked()?;
        #[cfg(feature = "timeline")]
        let timeline = settings.make_timeline()?;
        #[cfg(not(feature = "timeline"))]
        let timeline = None;
        let ranks = Ranks { rank: settings.rank, local_rank: settings.local_rank };
        let open = |(setting, path)| ReportFile::new(setting, path, ranks);
        let files = settings.report_files.into_iter().map(open).collect::<Result<_, _>>()?;

        // Start the parts that measure.
        crate::base::fork::watch();
        let tool = nvtx::AttachedTool::connect(&settings.nvtx)?;
        let filter = SpanFilter::new(settings.targets, tool.is_some() && settings.nvtx.marks);
        let exported = ExportState {
            labels: settings.schema.labels.clone(),
            left_out: settings.histograms_left_out,
            buckets: settings.buckets,
            ..ExportState::default()
        };
        let recorder = Arc::new(Recorder::new(
            Clock::new(settings.clock),
            settings.schema,
            settings.limits,
            Instruments::new(settings.max_names, settings.metric_level),
            timeline,
            settings.rank,
        ));
        recorder.set_enabled(settings.enabled);
        let gpu = StreamTiming::new(settings.gpu, &recorder);
        let layer_state = Arc::new(LayerState::new(recorder.clone(), filter, tool, gpu));
        let sources = Arc::new(Sources {
            devices: Sampler::start(settings.devices, &recorder)?,
            #[cfg(feature = "kernels")]
            kernels: crate::gpu::cupti::KernelTiming::new(
                settings.kernels.cupti_path,
                recorder.clone(),
                Arc::new(layer_state.clone()),
            ),
            #[cfg(feature = "timeline")]
            watcher: super::timeline::start_watcher(&layer_state, settings.on_slow_call)?,
            recorder,
            layer_state: layer_state.clone(),
            export_failures: Arc::default(),
            header: settings.header,
            exported,
            last_snapshot: Arc::default(),
            #[cfg(feature = "live")]
            http_server: Default::default(),
        });

        // Start the outputs, which read from those parts.
        let files = ReportFiles::new(files, settings.report_interval, sources.timeline_dumper())?;
        #[cfg(not(feature = "otlp"))]
        let otlp_exporter = None;
        #[cfg(feature = "otlp")]
        let otlp_exporter = crate::export::otlp::Exporter::new(
            settings.otlp,
            || sources.exported_metrics(),
            settings.rank,
            sources.export_failures.clone(),
        )?
        .map(|exporter| Box::new(exporter) as Box<dyn Output>);
        let mut others: Vec<Box<dyn Output>> = vec![Box::new(files)];
        if settings.report_stderr {
            others.push(Box::new(StderrReport));
        }
        #[cfg(feature = "live")]
        others.push(super::live::start(settings.live, ranks, &sources)?);
        let outputs =
            Arc::new(Outputs::start(sources, otlp_exporter, others, settings.finish_timeout)?);

        // A program must also run on a machine that has no CUPTI, so this is only a warning.
        #[cfg(feature = "kernels")]
        if let Err(error) = outputs.sources.set_kernels(settings.kernels.is_on) {
            crate::base::warn(error);
        }
        Ok((GpuLayer::new(layer_state, outputs.clone()), Profiler::new(outputs)))
    }

    /// Makes the profiler and installs it as the global subscriber, with no other layer. The guard
    /// that it returns writes the reports when it is dropped.
    ///
    /// That subscriber prints no logs and is not a `Registry`. A program that has logs or other
    /// layers needs [`init_with`](Self::init_with).
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build), or if the process already has a global subscriber.
    #[inline]
    pub fn init(self) -> Result<ProfilerGuard, Error> {
        let (layer, profiler) = self.build()?;
        set_global("init", Dispatch::new(Standalone::new(layer)))?;
        Ok(profiler.finish_on_drop())
    }

    /// Makes the profiler and installs it, together with your `layers`, as the global subscriber.
    /// The guard that it returns writes the reports when it is dropped.
    ///
    /// Your layers get exactly what they would get from `registry().with(layers).init()`. They
    /// never see a span that only the profiler wants, and their filters never hide a span from the
    /// profiler. They also get the records of the `log` crate, at the level that they ask for,
    /// unless the program has already set a logger for `log`.
    ///
    /// # Hidden spans
    ///
    /// A span that only the profiler wants is *hidden*. A program that handles spans by their ids
    /// can notice such spans:
    ///
    /// - Hidden spans reuse ids, until the program first looks a span up in the `Registry`, or
    ///   names a hidden span as a parent or a link. If that first use gives the id of a closed
    ///   span, it may reach a later span.
    /// - Data that you put in a hidden span's extensions is dropped when a later span takes its
    ///   place, and not at its close. Past 1,024 threads, the later span may get that data.
    /// - OpenTelemetry's `set_parent` on a hidden span does nothing. It can panic once 4,000 of the
    ///   `Registry`'s 4,096 places for threads are taken, and hidden spans may take 1,024 of them.
    /// - Inside a hidden span that declares a label, `Span::current()` stands for both that span
    ///   and the visible one, and does not compare equal to the visible span's handle. If there is
    ///   no visible span, a `SpanTrace` shows `(a span that is off)`.
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build), or if the process already has a global subscriber.
    ///
    /// # Example: log at INFO, and profile every level
    ///
    /// ```
    /// use tracing_subscriber::{filter::LevelFilter, fmt, prelude::*};
    ///
    /// let profiler = tracing_gpu::builder().init_with(fmt::layer().with_filter(LevelFilter::INFO))?;
    /// tracing::trace_span!("matmul").in_scope(|| tracing::info!("this line has no span"));
    /// assert_eq!(profiler.snapshot().spans()[0].name(), "matmul");
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn init_with<L>(self, layers: L) -> Result<ProfilerGuard, Error>
    where
        L: Layer<Registry> + Send + Sync,
    {
        let (layer, profiler) = self.build()?;
        let dispatch = Dispatch::new(Beside::new(layer, layers));
        set_global("init_with", dispatch.clone())?;
        if let Some(subscriber) = dispatch.downcast_ref::<Beside<L>>() {
            subscriber.bridge_log();
        }
        Ok(profiler.finish_on_drop())
    }
}

/// Installs the global subscriber. `operation` is the name of the public method, for the error.
fn set_global(operation: &str, dispatch: Dispatch) -> Result<(), Error> {
    dispatcher::set_global_default(dispatch).map_err(|_| {
        let problem = "a global tracing subscriber is already set; give its layers to \
            `Builder::init_with` instead, or add the layer from `Builder::build` to it";
        Error::new(ErrorKind::SubscriberSet, format!("{operation}: {problem}"))
    })
}
