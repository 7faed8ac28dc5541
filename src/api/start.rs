//! Start-up: makes the layer and the profiler from the builder's settings, and installs them.

use std::sync::Arc;

use tracing_core::{Dispatch, dispatcher};
use tracing_subscriber::{Layer, Registry};

use super::outputs::Outputs;
use super::sources::Sources;
use super::{Builder, Profiler, ProfilerGuard};
use crate::base::clock::Clock;
use crate::devices::Sampler;
use crate::export::files::{Files, ReportFile};
use crate::export::{Ranks, Sink, Stderr};
use crate::gpu::Gpu;
use crate::layer::{Beside, GpuLayer, SpanFilter, Standalone, Tracker};
use crate::nvtx;
use crate::record::Recorder;
use crate::record::instruments::Instruments;
use crate::snapshot::{Error, ErrorKind, Exported};

impl Builder {
    /// Makes the layer, for a subscriber of your own, and the handle that reads it.
    ///
    /// # Errors
    ///
    /// If an argument was bad, a report file cannot be written, or the address to listen on cannot be served.
    pub fn build(self) -> Result<(GpuLayer, Profiler), Error> {
        let settings = self.checked()?;
        #[cfg(feature = "timeline")]
        let timeline = settings.make_timeline()?;
        #[cfg(not(feature = "timeline"))]
        let timeline = None;
        let ranks = Ranks { rank: settings.rank, local_rank: settings.local_rank };
        let open = |(setting, path)| ReportFile::new(setting, path, ranks);
        let files = settings.report_files.into_iter().map(open).collect::<Result<_, _>>()?;
        let stderr = settings.report_stderr.then(|| Box::new(Stderr) as Box<dyn Sink>);

        crate::base::fork::watch();
        let tool = nvtx::Tool::connect(&settings.nvtx)?;
        let filter = SpanFilter::new(settings.targets, tool.is_some() && settings.nvtx.marks);
        let exported = Exported {
            labels: settings.schema.labels.clone(),
            left_out: settings.histograms_left_out,
            buckets: settings.buckets,
            ..Exported::default()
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
        let gpu = Gpu::new(settings.gpu, &recorder);
        let tracker = Arc::new(Tracker::new(recorder.clone(), filter, tool, gpu));
        let sources = Arc::new(Sources {
            devices: Sampler::start(settings.devices, &recorder)?,
            #[cfg(feature = "kernels")]
            kernels: crate::gpu::cupti::Kernels::new(
                settings.kernels.path,
                recorder.clone(),
                Arc::new(tracker.clone()),
            ),
            #[cfg(feature = "timeline")]
            watcher: super::timeline::start_watcher(&tracker, settings.on_slow_call)?,
            recorder,
            tracker: tracker.clone(),
            export_failures: Arc::default(),
            header: settings.header,
            exported,
            last_snapshot: Arc::default(),
            #[cfg(feature = "live")]
            live: Default::default(),
        });

        let files: Box<dyn Sink> =
            Box::new(Files::new(files, settings.report_interval, sources.dumps())?);
        #[cfg(not(feature = "otlp"))]
        let collector = None;
        #[cfg(feature = "otlp")]
        let collector = {
            let (instruments, failures) =
                (|| sources.instruments(), sources.export_failures.clone());
            crate::export::otlp::Exporter::new(settings.otlp, instruments, settings.rank, failures)?
                .map(|exporter| Box::new(exporter) as Box<dyn Sink>)
        };
        let others = [files].into_iter().chain(stderr);
        #[cfg(feature = "live")]
        let others = others.chain([super::live::start(settings.live, ranks, &sources)?]);
        let outputs =
            Arc::new(Outputs::start(sources, collector, others, settings.finish_timeout)?);
        #[cfg(feature = "kernels")]
        outputs.sources.set_kernels(settings.kernels.is_on).unwrap_or_else(crate::base::warn);
        Ok((GpuLayer::new(tracker, outputs.clone()), Profiler::new(outputs)))
    }

    /// Makes the layer and installs it, alone, as the global subscriber. That subscriber prints no
    /// logs and is not a `Registry`. A program that has logs or other layers needs
    /// [`init_with`](Self::init_with).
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

    /// Makes the layer and installs it beside `layers`, as the global subscriber.
    ///
    /// Your layers get just what they would get from `registry().with(layers).init()`: they never
    /// see a span that only the profiler wants, and their filters never hide one from it. Records
    /// of the `log` crate go to them too, at the level that they ask for, unless the program has
    /// already set a logger for those.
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
        dispatch.downcast_ref::<Beside<L>>().into_iter().for_each(Beside::bridge_log);
        Ok(profiler.finish_on_drop())
    }
}

fn set_global(operation: &str, dispatch: Dispatch) -> Result<(), Error> {
    dispatcher::set_global_default(dispatch).map_err(|_| {
        let problem = "a global tracing subscriber is already set; give its layers to \
            `Builder::init_with` instead, or add the layer from `Builder::build` to it";
        Error::new(ErrorKind::SubscriberSet, format!("{operation}: {problem}"))
    })
}
