//! Shows a snapshot to people and their tools.
//!
//! A [`Report`] works out the tables and the sentences once. `Display` writes it as text, and the
//! other formats each have a module.

#[cfg(feature = "cli")]
pub(crate) mod csv;
pub(crate) mod devices;
mod driver_calls;
#[cfg(feature = "cli")]
pub(crate) mod folded;
mod gpu;
#[cfg(feature = "html")]
pub(crate) mod html;
pub(crate) mod human;
mod idle;
mod instruments;
pub(crate) mod kernels;
#[cfg(feature = "cli")]
pub(crate) mod markdown;
pub(crate) mod names;
mod open_calls;
#[cfg(feature = "timeline")]
pub(crate) mod perfetto;
mod ranks;
mod series;
mod slow;
pub(crate) mod table;
pub(crate) mod tree;

use std::fmt;
use std::time::Duration;

use foldhash::HashSet;

use self::human::{count, nanos};
use self::kernels::names::KernelNames;
use self::names::Names;
#[cfg(feature = "cli")]
pub(crate) use self::series::call_times;
use self::table::Table;
use self::tree::Tree;
use crate::base::text::within;
use crate::snapshot::{Identity, Loss, Series, Snapshot, StaticMaxLevel};

const WHAT_TO_CHECK: &str = "\
Check that:
- No global filter hides the spans. `.with(EnvFilter)` filters for every layer, and libraries
  such as candle make their spans at TRACE. Give it to the logger alone, with `.with_filter(..)`.
- The layer is installed before the spans are made. A model that stores its spans makes them
  as it loads.
- TRACING_GPU_FILTER or `Builder::filter`, if set, names the spans' targets and levels.
- The spans are entered.
- The guard lives to the end of `main`: `let _ = tracing_gpu::init()` drops it at once.
";

const HOW_TO_ENABLE: &str = "\
The profiler is disabled. Unset TRACING_GPU, or call `Profiler::enable`.
";

const PARTLY_TIMED: &str =
    "* Only some of the entries were timed on the GPU, and the sums are not scaled up.";

const ESTIMATED: &str = "~ An estimate, which adds the entries that sampling left out.";

const FROM_A_LATER_RELEASE: &str = "a later release of tracing-gpu wrote this, and counted losses \
    that this release does not know; use a newer one to see them";

/// The widest that a header or an error's message is shown.
const MAX_SENTENCE: usize = 1000;

fn more(rows: usize) -> String {
    format!("… {} more", count(rows as u64))
}

/// The note on the spans that a feature of `tracing` has left out of the program.
fn compiled_out(level: StaticMaxLevel) -> String {
    let (feature, spans) = match level {
        StaticMaxLevel::Off => ("off", "all spans"),
        StaticMaxLevel::Error => ("error", "spans below ERROR"),
        StaticMaxLevel::Warn => ("warn", "spans below WARN"),
        StaticMaxLevel::Info => ("info", "DEBUG and TRACE spans"),
        StaticMaxLevel::Debug => ("debug", "TRACE spans"),
    };
    format!(
        "{spans} are compiled out, by the feature `max_level_{feature}` or \
         `release_max_level_{feature}` of `tracing`"
    )
}

fn if_measured(duration: Option<Duration>) -> String {
    duration.map(human::time).unwrap_or_default()
}

fn blank_if_zero(ns: u64) -> String {
    if ns > 0 { nanos(ns) } else { String::new() }
}

/// Tables, each with a title for the formats that show one.
pub(crate) type Tables = Vec<(&'static str, Table)>;

/// A sentence on what limits the program, and the figures and remedies that go with it.
pub(crate) struct Verdict {
    sentence: String,
    points: Vec<String>,
}

impl Verdict {
    /// The sentence, and each point on a line of its own.
    fn lines(&self) -> String {
        if self.points.is_empty() {
            return self.sentence.clone();
        }
        format!("{}:\n  {}", self.sentence, self.points.join("\n  "))
    }
}

/// A snapshot, and what to show of it. All the text that it gives is [printable](crate::base::text::printable).
pub(crate) struct Report<'a> {
    pub(crate) snapshot: &'a Snapshot,
    /// The series to show, in order. Shares, verdicts and stragglers are still of the whole.
    pub(crate) spans: Vec<&'a Series>,
    pub(crate) names: Names<'a>,
    kernel_names: KernelNames<'a>,
    /// The targets and names of the spans of which some series is async.
    async_spans: HashSet<(&'a str, &'a str)>,
    pub(crate) tree: Tree<'a>,
    /// Whether long tails are shown, and not folded.
    pub(crate) full: bool,
    /// If each process was asked for its recent past, the shortest time that an answer covers.
    pub(crate) shortest_window_ns: Option<u64>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, full: bool) -> Self {
        let (names, tree) = (Names::new(snapshot, full), Tree::new(snapshot));
        let kernel_names = kernels::short_names(snapshot);
        let spans = snapshot.spans.iter().collect();
        let async_series = snapshot.spans.iter().filter(|series| series.entries_are_polls());
        let async_spans = async_series.map(|series| (series.target(), series.name())).collect();
        Self {
            snapshot,
            spans,
            names,
            kernel_names,
            async_spans,
            tree,
            full,
            shortest_window_ns: None,
        }
    }

    /// Whether a series' entries are shown as polls. All the series of one span are shown alike, since
    /// a row may have too few calls to tell by, or only the polls that came before a late label.
    fn is_async(&self, series: &Series) -> bool {
        self.async_spans.contains(&(series.target(), series.name()))
    }

    /// Whether a series is shown by the latency of its calls.
    fn has_latency(&self, series: &Series) -> bool {
        series.has_latency()
            || self.is_async(series) && (series.closed > 0 || series.in_flight() > 0)
    }

    pub(crate) fn is_selection(&self) -> bool {
        self.spans.len() < self.snapshot.spans.len()
    }

    /// A test of whether a series is among those to show.
    pub(crate) fn shows(&self) -> impl Fn(&Identity) -> bool + use<'a> {
        let ids = self.spans.iter().map(|&series| &series.id);
        let shown: Option<HashSet<&'a Identity>> = self.is_selection().then(|| ids.collect());
        move |id| shown.as_ref().is_none_or(|shown| shown.contains(id))
    }

    pub(crate) fn header(&self) -> Option<String> {
        self.snapshot.header.as_deref().map(|header| within(header, MAX_SENTENCE))
    }

    /// All time inside spans, summed over threads.
    pub(crate) fn busy_ns(&self) -> u64 {
        let self_times = self.snapshot.spans.iter().map(|series| series.host_self_ns);
        self.tree.busy_ns().max(human::total(self_times))
    }

    /// All time inside spans, on whichever of the host, the streams and the kernels has the most.
    pub(crate) fn longest_busy_ns(&self) -> u64 {
        let sum = |of: fn(&Series) -> Option<u64>| {
            human::total(self.snapshot.spans.iter().filter_map(of))
        };
        let gpu_ns = sum(|series| series.gpu.gpu_self_ns);
        self.busy_ns().max(gpu_ns).max(sum(|series| series.kernels.kernel_self_ns))
    }

    /// Whose totals they are, if there is anything to say.
    pub(crate) fn subject(&self) -> Option<String> {
        match self.snapshot.processes() {
            [] | [_] => self.snapshot.rank().map(|rank| format!("rank {rank}")),
            all if all.iter().all(|process| process.rank.is_some()) => {
                Some(format!("{} ranks", count(all.len() as u64)))
            }
            all => Some(format!("{} processes", count(all.len() as u64))),
        }
    }

    pub(crate) fn summary(&self) -> String {
        let elapsed = nanos(self.snapshot.elapsed_ns);
        if self.snapshot.is_empty() {
            format!("no spans recorded in {elapsed}")
        } else if self.snapshot.spans.is_empty() {
            format!("no spans, {elapsed} elapsed")
        } else {
            format!("{} in spans, {elapsed} elapsed", nanos(self.busy_ns()))
        }
    }

    pub(crate) fn first_line(&self) -> String {
        let subject = self.subject().map(|subject| format!(", {subject}")).unwrap_or_default();
        format!("tracing-gpu{subject}: {}", self.summary())
    }

    /// What to check, if nothing was recorded.
    pub(crate) fn help(&self) -> Option<&'static str> {
        let help = if self.snapshot.enabled { WHAT_TO_CHECK } else { HOW_TO_ENABLE };
        (self.snapshot.is_empty() && !self.snapshot.is_interval).then_some(help)
    }

    /// With its footnotes.
    pub(crate) fn call_tree(&self) -> String {
        let nodes = || self.snapshot.tree.iter();
        let footnotes = [
            nodes().any(tree::is_partly_timed).then_some(PARTLY_TIMED),
            nodes().any(|node| node.gpu.estimated_ns().is_some()).then_some(ESTIMATED),
        ];
        let table = self.tree.table(self).to_string();
        footnotes.into_iter().flatten().fold(table, |table, footnote| table + footnote + "\n")
    }

    /// What limits each device, and which spans only wait for one.
    pub(crate) fn verdicts(&self) -> Vec<Verdict> {
        // The gaps show directly what events can only infer, and two answers could disagree.
        let mut devices = self.snapshot.kernel_devices.iter();
        let has_gaps = devices.any(|device| device.queue.is_none() && device.searched_ns > Some(0));
        let from_events = if has_gaps { Vec::new() } else { self.verdicts_from_events() };
        let plain = from_events.into_iter().chain(self.blocked_spans());
        let mut verdicts = self.idle_verdicts();
        verdicts.extend(plain.map(|sentence| Verdict { sentence, points: Vec::new() }));
        verdicts
    }

    pub(crate) fn span_tables(&self) -> Tables {
        vec![
            ("Spans", series::times(self)),
            ("GPU time", gpu::times(self)),
            ("Kernel time", kernels::times(self)),
            ("Kernels by span", kernels::by_span(self)),
            ("Busy devices", kernels::devices(self)),
            ("Idle devices", idle::table(self)),
            ("Blocking driver calls", driver_calls::table(self)),
            ("Async spans", series::calls(self)),
            ("Calls in flight", open_calls::table(self)),
            ("Quantities", series::quantities(self)),
            ("Spread over ranks", ranks::spread(self)),
            ("Kernel time over ranks", ranks::kernel_spread(self)),
        ]
    }

    pub(crate) fn other_tables(&self) -> Tables {
        let mut tables = instruments::tables(self);
        tables.push(("Devices", devices::table(self.snapshot, self.full)));
        tables
    }

    /// How to read the figures, where that is not as usual.
    pub(crate) fn notes(&self) -> Vec<String> {
        let snapshot = self.snapshot;
        let has_peaks =
            [snapshot.resources.len(), snapshot.memory.len(), snapshot.memory_pools.len()]
                != [0; 3];
        let [shown, all] = [self.spans.len(), snapshot.spans.len()].map(|len| count(len as u64));
        let notes = [
            (self.is_selection(), format!("{shown} of {all} spans are shown")),
            (
                has_peaks && snapshot.processes.len() > 1,
                "a peak is that of the highest process".to_owned(),
            ),
            (snapshot.health.has_unknown_losses, FROM_A_LATER_RELEASE.to_owned()),
            (
                snapshot.is_interval,
                "this is one interval of a run; peaks and open times may be from before it"
                    .to_owned(),
            ),
        ];
        let notes = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note));
        let budget = snapshot.gpu_cost.and_then(gpu::budget_note);
        ranks::notes(&snapshot.processes)
            .chain(self.uneven_windows())
            .chain(notes)
            .chain(snapshot.static_max_level.map(compiled_out))
            .chain(gpu::pending_note(&snapshot.health))
            .chain(gpu::unestimated_note(&snapshot.health))
            .chain(kernels::pending_note(&snapshot.health))
            .chain(budget)
            .chain(self.pageable_note())
            .chain(kernels::no_span_note(snapshot))
            .collect()
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let health = &self.snapshot.health;
        let losses = Loss::ALL.into_iter().filter(|&loss| health.get(loss) > 0);
        let errors = [
            &health.export_error,
            &health.gpu_error,
            &health.kernel_error,
            &health.queue_error,
            &health.device_error,
        ];
        losses
            .map(|loss| format!("{} = {}: {}", loss.key(), count(health.get(loss)), loss.meaning()))
            .chain(errors.into_iter().flatten().map(|error| within(error, MAX_SENTENCE)))
            .chain(self.snapshot.gpu_cost.and_then(gpu::cost_warning))
            .chain(kernels::clock_warnings(self.snapshot))
            .chain(self.snapshot.devices.iter().flat_map(devices::warnings))
            .collect()
    }
}

/// Lines with a blank one before them, if there are any.
fn paragraph(f: &mut fmt::Formatter<'_>, prefix: &str, lines: &[String]) -> fmt::Result {
    f.write_str(if lines.is_empty() { "" } else { "\n" })?;
    lines.iter().try_for_each(|line| writeln!(f, "{prefix}{line}"))
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.header().into_iter().try_for_each(|header| writeln!(f, "{header}"))?;
        write!(f, "{}\n{}", self.first_line(), self.help().unwrap_or(""))?;
        let stuck = self.stuck_calls().into_iter().map(|clauses| clauses.join("\n       "));
        paragraph(f, "stuck: ", &Vec::from_iter(stuck))?;
        paragraph(f, "straggler: ", &self.stragglers())?;
        f.write_str(&self.call_tree())?;
        paragraph(f, "", &Vec::from_iter(self.verdicts().iter().map(Verdict::lines)))?;
        paragraph(f, "slow call: ", &self.slow_lines())?;
        for (_, table) in self.span_tables().into_iter().chain(self.other_tables()) {
            table.fmt(f)?;
        }
        paragraph(f, "kernel: ", &self.whole_kernel_names())?;
        paragraph(f, "note: ", &self.notes())?;
        paragraph(f, "warning: ", &self.warnings())
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Report::new(self, f.alternate()).fmt(f)
    }
}
