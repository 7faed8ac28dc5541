//! Turns a snapshot into reports for people, and into files for their tools.
//!
//! A [`Report`] works out the tables and the sentences that all formats share. Its `Display` writes
//! them as text, and each other format has a module of its own.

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

pub(crate) const FROM_A_LATER_RELEASE: &str = "a later release of tracing-gpu wrote this, and counted losses \
    that this release does not know; use a newer one to see them";

/// The header and each error message are shortened to this many columns.
const MAX_SENTENCE: usize = 1000;

/// The text that stands for rows that are not shown, such as `… 7 more`.
fn more(rows: usize) -> String {
    format!("… {} more", count(rows as u64))
}

/// The note that says which spans a `max_level_*` feature of `tracing` has removed from the
/// program.
fn compiled_out_note(level: StaticMaxLevel) -> String {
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

/// The duration as text, or a blank if it was not measured.
fn blank_if_none(duration: Option<Duration>) -> String {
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
    /// The sentence, followed by each point on an indented line of its own.
    fn lines(&self) -> String {
        if self.points.is_empty() {
            return self.sentence.clone();
        }
        format!("{}:\n  {}", self.sentence, self.points.join("\n  "))
    }
}

/// A snapshot, together with the choice of what to show of it.
///
/// All text from a report is [printable](crate::base::text::printable), so a name in the snapshot
/// cannot send escape codes to a terminal.
pub(crate) struct Report<'a> {
    pub(crate) snapshot: &'a Snapshot,
    /// The series to show, in order. If `--top` or `--filter` leaves some out, the shares, verdicts
    /// and stragglers are still worked out from the whole snapshot.
    pub(crate) spans: Vec<&'a Series>,
    pub(crate) names: Names<'a>,
    kernel_names: KernelNames<'a>,
    /// The target and name of each span that has a series whose entries are polls of a future.
    polled_spans: HashSet<(&'a str, &'a str)>,
    pub(crate) tree: Tree<'a>,
    /// Whether every row is shown. If not, the end of a long table or list is folded into one line.
    pub(crate) full: bool,
    /// With `--last`, each process sends a snapshot of its recent past, and those may differ in
    /// length. This is the length of the shortest. Without `--last` it is `None`.
    pub(crate) shortest_window_ns: Option<u64>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(snapshot: &'a Snapshot, full: bool) -> Self {
        let (names, tree) = (Names::new(snapshot, full), Tree::new(snapshot));
        let kernel_names = kernels::short_names(snapshot);
        let spans = snapshot.spans.iter().collect();
        let polled_series = snapshot.spans.iter().filter(|series| series.entries_are_polls());
        let polled_spans = polled_series.map(|series| (series.target(), series.name())).collect();
        Self {
            snapshot,
            spans,
            names,
            kernel_names,
            polled_spans,
            tree,
            full,
            shortest_window_ns: None,
        }
    }

    /// Whether the report shows a series' entries as polls of a future. It does if
    /// [`Series::entries_are_polls`] is true of any series of the same span. One series alone can
    /// mislead: it may have too few calls to judge by, or, if a label was recorded late, only the
    /// polls that came before that label.
    fn entries_are_polls(&self, series: &Series) -> bool {
        self.polled_spans.contains(&(series.target(), series.name()))
    }

    /// Whether the report times a series by the latency of its calls, and not by its host time.
    fn has_latency(&self, series: &Series) -> bool {
        let has_calls = series.closed > 0 || series.in_flight() > 0;
        series.has_latency() || (self.entries_are_polls(series) && has_calls)
    }

    /// Whether the report leaves out some of the snapshot's series.
    pub(crate) fn is_selection(&self) -> bool {
        self.spans.len() < self.snapshot.spans.len()
    }

    /// Returns a function that tells whether a series is one of those that the report shows.
    pub(crate) fn series_filter(&self) -> impl Fn(&Identity) -> bool + use<'a> {
        let ids = self.spans.iter().map(|&series| &series.id);
        let shown: Option<HashSet<&'a Identity>> = self.is_selection().then(|| ids.collect());
        move |id| shown.as_ref().is_none_or(|shown| shown.contains(id))
    }

    pub(crate) fn header(&self) -> Option<String> {
        self.snapshot.header.as_deref().map(|header| within(header, MAX_SENTENCE))
    }

    /// All the host's time inside spans, summed over threads.
    pub(crate) fn busy_ns(&self) -> u64 {
        let self_times = self.snapshot.spans.iter().map(|series| series.host_self_ns);
        self.tree.busy_ns().max(human::total(self_times))
    }

    /// The largest of three totals over all spans: host time, GPU time and kernel time.
    pub(crate) fn longest_busy_ns(&self) -> u64 {
        let sum = |of: fn(&Series) -> Option<u64>| {
            human::total(self.snapshot.spans.iter().filter_map(of))
        };
        let gpu_ns = sum(|series| series.gpu.gpu_self_ns);
        self.busy_ns().max(gpu_ns).max(sum(|series| series.kernels.kernel_self_ns))
    }

    /// Which processes the report covers, such as `rank 3` or `8 ranks`. It is `None` for a single
    /// process that has no rank.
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

    /// Advice on what to check, if the whole run recorded nothing.
    pub(crate) fn help(&self) -> Option<&'static str> {
        let help = if self.snapshot.enabled { WHAT_TO_CHECK } else { HOW_TO_ENABLE };
        (self.snapshot.is_empty() && !self.snapshot.is_interval).then_some(help)
    }

    /// The call tree as text, followed by the footnotes that explain its `*` and `~` signs.
    pub(crate) fn call_tree(&self) -> String {
        let nodes = &self.snapshot.tree;
        let mut text = self.tree.table(self).to_string();
        if nodes.iter().any(tree::is_partly_timed) {
            text = text + PARTLY_TIMED + "\n";
        }
        if nodes.iter().any(|node| node.gpu.estimated_ns().is_some()) {
            text = text + ESTIMATED + "\n";
        }
        text
    }

    /// The sentences that say what limits each device, and which spans spend much of their time
    /// waiting in the driver.
    pub(crate) fn verdicts(&self) -> Vec<Verdict> {
        // Kernel timing sees directly when a CUDA device was idle, while the events on a stream can
        // only suggest it. The two could disagree, so the events are used only if kernel timing has
        // no answer.
        let mut devices = self.snapshot.kernel_devices.iter();
        let has_gaps = devices.any(|device| device.queue.is_none() && device.searched_ns > Some(0));
        let from_events = if has_gaps { Vec::new() } else { self.verdicts_from_events() };
        let plain = from_events.into_iter().chain(self.blocked_span_sentences());
        let mut verdicts = self.idle_verdicts();
        verdicts.extend(plain.map(|sentence| Verdict { sentence, points: Vec::new() }));
        verdicts
    }

    /// The tables about spans and the work that they launched.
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
            ("Spread over ranks", ranks::time_table(self)),
            ("Kernel time over ranks", ranks::kernel_time_table(self)),
        ]
    }

    /// The tables of instruments, such as metrics and timers, and of sampled devices.
    pub(crate) fn other_tables(&self) -> Tables {
        let mut tables = instruments::tables(self);
        tables.push(("Devices", devices::table(self.snapshot, self.full)));
        tables
    }

    /// Notes on anything unusual that a reader must know to read the figures correctly.
    pub(crate) fn notes(&self) -> Vec<String> {
        let snapshot = self.snapshot;
        let mut notes = ranks::notes(&snapshot.processes);
        notes.extend(self.uneven_windows_note());
        if self.is_selection() {
            let [shown, all] =
                [self.spans.len(), snapshot.spans.len()].map(|len| count(len as u64));
            notes.push(format!("{shown} of {all} spans are shown"));
        }
        let has_peaks = !snapshot.resources.is_empty()
            || !snapshot.memory.is_empty()
            || !snapshot.memory_pools.is_empty();
        if has_peaks && snapshot.processes.len() > 1 {
            notes.push("a peak is that of the highest process".to_owned());
        }
        if snapshot.health.has_unknown_losses {
            notes.push(FROM_A_LATER_RELEASE.to_owned());
        }
        if snapshot.is_interval {
            notes.push(
                "this is one interval of a run; peaks and open times may be from before it"
                    .to_owned(),
            );
        }
        notes.extend(snapshot.static_max_level.map(compiled_out_note));
        notes.extend(gpu::pending_note(&snapshot.health));
        notes.extend(gpu::unestimated_note(&snapshot.health));
        notes.extend(kernels::pending_note(&snapshot.health));
        notes.extend(snapshot.gpu_cost.and_then(gpu::budget_note));
        notes.extend(self.pageable_note());
        notes.extend(kernels::no_span_note(snapshot));
        notes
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

/// Writes a blank line, and then each line after `prefix`. With no lines, it writes nothing.
fn paragraph(f: &mut fmt::Formatter<'_>, prefix: &str, lines: &[String]) -> fmt::Result {
    if !lines.is_empty() {
        writeln!(f)?;
    }
    for line in lines {
        writeln!(f, "{prefix}{line}")?;
    }
    Ok(())
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(header) = self.header() {
            writeln!(f, "{header}")?;
        }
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
