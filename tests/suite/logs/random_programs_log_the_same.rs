//! Seeded programs that put spans, events, `log` records and questions inside each other.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use fastrand::Rng;
use tracing::{Event, Level, Span, Subscriber};
use tracing_subscriber::filter::{Targets, dynamic_filter_fn};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, Layer};

use super::{Layers, logger, same_log, set_up};
use crate::support::*;

const LEVELS: [Level; 5] = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Act {
    Span,
    /// A span whose parent is the enclosing span's handle, which may be off without us.
    NamedChild,
    Event,
    NamedEvent,
    /// An event whose argument runs its steps as it is formatted.
    LazyEvent,
    Record,
    /// Work on another thread, in the current span.
    Task,
    Enabled,
    EventEnabled,
    SpanEnabled,
    LogEnabled,
}

struct Step {
    act: Act,
    level: Level,
    /// What runs in its arguments or fields, and what inside it.
    arguments: Vec<Step>,
    body: Vec<Step>,
}

/// The loggers of one case, and what a program for them may do.
struct Case {
    /// One of these is wanted by each logger.
    levels: &'static [Level],
    acts: &'static [Act],
}

impl Case {
    fn generate(&self, random: &mut Rng, depth: usize, is_quiet: bool) -> Vec<Step> {
        let count = random.usize(depth.min(1)..=depth.min(3));
        let mut step = || {
            let (mut act, mut level) =
                (*random.choice(self.acts).unwrap(), random.choice(LEVELS).unwrap());
            if is_quiet {
                (act, level) = (Act::Span, Level::TRACE);
            }
            // The fields of a span are evaluated once we turn it on, so these must log nothing.
            let is_only_ours = matches!(act, Act::Span | Act::NamedChild)
                && self.levels.iter().all(|&wanted| level > wanted);
            let arguments =
                self.generate(random, depth.saturating_sub(2), is_quiet || is_only_ours);
            Step { act, level, arguments, body: self.generate(random, depth - 1, is_quiet) }
        };
        (0..count).map(|_| step()).collect()
    }
}

/// Runs `$body` with the constant `$name` set to a level, since a callsite has only one.
macro_rules! at_level {
    ($level:expr, $name:ident => $body:expr) => {
        at_level!($level, $name => $body; ERROR WARN INFO DEBUG TRACE)
    };
    ($level:expr, $name:ident => $body:expr; $($each:ident)*) => {
        match $level {$(Level::$each => {
            const $name: Level = Level::$each;
            $body
        })*}
    };
}

static ENTRIES: std::sync::Mutex<BTreeMap<&str, u64>> = std::sync::Mutex::new(BTreeMap::new());

thread_local! {
    /// The levels of the spans that the thread is in.
    static INSIDE: RefCell<Vec<Level>> = const { RefCell::new(Vec::new()) };
}

struct Lazy<'a>(&'a [Step], &'a Span);

impl fmt::Display for Lazy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", run(self.0, self.1))
    }
}

fn run(steps: &[Step], outer: &Span) -> usize {
    steps.iter().for_each(|step| run_one(step, outer));
    steps.len()
}

fn run_one(step: &Step, outer: &Span) {
    let Step { act, level, arguments, body } = step;
    let field = || run(arguments, outer);
    // The log shows each argument that is evaluated, and each answer.
    let argument = || (eprintln!("evaluated {act:?} {level}"), field()).1;
    let answer = |is_on: bool| eprintln!("{act:?} {level} {is_on}");
    let log_level = level.as_str().parse::<log::Level>().unwrap();
    let inside = |name: &'static str, span: Span| {
        *ENTRIES.lock().unwrap().entry(name).or_default() += 1;
        INSIDE.with_borrow_mut(|inside| inside.push(*level));
        span.in_scope(|| run(body, &span));
        INSIDE.with_borrow_mut(Vec::pop);
    };
    at_level!(*level, L => match act {
        Act::Span => inside("span", tracing::span!(L, "span", level = %L, x = field())),
        Act::NamedChild => inside("named", tracing::span!(parent: outer, L, "named", x = field())),
        Act::Event => tracing::event!(L, "event {}", argument()),
        Act::NamedEvent => tracing::event!(parent: outer, L, x = argument(), y = "two", "named"),
        Act::LazyEvent => tracing::event!(L, "lazy {}", Lazy(arguments, outer)),
        Act::Record => log::log!(log_level, "record {}", argument()),
        Act::Task => {
            let current = Span::current();
            if let Some(metadata) = current.metadata() {
                *ENTRIES.lock().unwrap().entry(metadata.name()).or_default() += 1;
            }
            elsewhere(|| current.in_scope(|| run(body, outer)));
        }
        Act::Enabled => answer(tracing::enabled!(L)),
        Act::EventEnabled => answer(tracing::event_enabled!(L)),
        Act::SpanEnabled => answer(tracing::span_enabled!(L)),
        Act::LogEnabled => answer(log::log_enabled!(log_level)),
    })
}

/// Runs programs, and checks that the profiler has counted what they have.
fn run_programs(case: &Case, layers: Layers) {
    let profiler = set_up(mocked(), layers);
    for seed in 0..500 {
        eprintln!("seed {seed}");
        run(&case.generate(&mut Rng::with_seed(seed), 4, false), &Span::none());
        let Some(snapshot) = profiler.as_ref().map(|profiler| profiler.snapshot()) else {
            continue;
        };
        let counted = snapshot.spans().iter().map(|series| (series.name(), series.entries()));
        assert_eq!(BTreeMap::from_iter(counted), *ENTRIES.lock().unwrap(), "seed {seed}");
        assert!(snapshot.health().is_clean(), "seed {seed}: {snapshot}");
    }
}

const EVERY_ACT: &[Act] = {
    use Act::*;
    &[
        Span,
        Span,
        Span,
        NamedChild,
        Event,
        Event,
        NamedEvent,
        LazyEvent,
        Record,
        Task,
        Enabled,
        EventEnabled,
        SpanEnabled,
        LogEnabled,
    ]
};

fn loggers(name: &str) -> (&'static [Level], Layers) {
    let plain = || tracing_subscriber::fmt::layer().without_time().with_writer(std::io::stderr);
    let at = |level: Level| Targets::new().with_default(level);
    match name {
        "one" => {
            let logger = plain().with_span_events(FmtSpan::FULL);
            (&[Level::INFO], logger.with_filter(EnvFilter::new("info")).boxed())
        }
        "two" => {
            let json = plain().json().with_filter(at(Level::WARN));
            (
                &[Level::WARN, Level::DEBUG],
                json.and_then(logger().with_filter(at(Level::DEBUG))).boxed(),
            )
        }
        "global" => (&[Level::INFO], logger().and_then(EnvFilter::new("info")).boxed()),
        "dynamic" => {
            let filter = dynamic_filter_fn(|metadata, _| *metadata.level() <= Level::INFO);
            (&[Level::INFO], logger().and_then(filter).boxed())
        }
        other => panic!("no loggers are called {other}"),
    }
}

#[test]
fn under_init_with_every_span_counts_and_the_log_is_byte_for_byte_the_same() {
    let child = Child::new(|| {
        let (levels, layers) = loggers(&std::env::var("LOGGERS").unwrap());
        run_programs(&Case { levels, acts: EVERY_ACT }, layers);
    });
    for name in ["one", "two", "global", "dynamic"] {
        let log = same_log(&child, &[("LOGGERS", name)]);
        assert!(
            log.matches("event").count() > 100 && log.matches("record").count() > 50,
            "{name}: {}",
            log.len()
        );
    }
}

#[test]
fn as_a_filtered_layer_every_span_counts() {
    let child = Child::new(|| {
        let (levels, layers) = loggers(&std::env::var("LOGGERS").unwrap());
        run_programs(&Case { levels, acts: EVERY_ACT }, layers);
    });
    for setup in ["layer first", "layer last"] {
        for name in ["one", "two"] {
            child.run(&[("SETUP", setup), ("LOGGERS", name)]);
        }
    }
}

/// Requires each event to be inside all the spans that its logger's level admits.
struct ChecksContext(Level);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for ChecksContext {
    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let scope = context.event_scope(event).into_iter().flat_map(|scope| scope.from_root());
        let admits = |level: &Level| *level <= self.0;
        let seen: Vec<Level> = scope.map(|span| *span.metadata().level()).filter(admits).collect();
        let expected: Vec<Level> =
            INSIDE.with_borrow(|all| all.iter().copied().filter(admits).collect());
        assert_eq!(seen, expected);
        eprintln!("checked {}", seen.len());
    }
}

/// The programs leave out the questions that leave a logger's refusal behind, since those cost a
/// span its place in the log with no profiler at all.
#[test]
fn as_a_filtered_layer_it_costs_no_line_its_context() {
    let child = Child::new(|| {
        use Act::*;
        let (levels, acts): (&[Level], &[Act]) = match std::env::var("LOGGERS").unwrap().as_str() {
            "one" => {
                (&[Level::INFO], &[Span, Span, Event, Record, Enabled, EventEnabled, SpanEnabled])
            }
            _ => (&[Level::WARN, Level::DEBUG], &[Span, Span, Event, Record]),
        };
        let check = |&level| ChecksContext(level).with_filter(Targets::new().with_default(level));
        run_programs(&Case { levels, acts }, levels.iter().map(check).collect::<Vec<_>>().boxed());
    });
    for setup in ["layer first", "layer last"] {
        for name in ["one", "two"] {
            let log = child.run(&[("SETUP", setup), ("LOGGERS", name)]);
            assert!(log.matches("checked 2").count() > 10);
        }
    }
}
