//! Takes random steps, each on both the profiler and the model.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use tracing::field::Empty;
use tracing::info_span;
use tracing_gpu::{Health, Profiler, Series};

use super::model::{Id, Label, Model, Span, THREADS, Totals};
use super::tasks::Task;
use crate::support::{advance_ns, enter, exit};

/// The last is too long for the cache of short values.
const LABELS: [Label; 3] = ["prefill", "decode", "speculative decoding"];
const NAMES: [&str; 2] = ["gemm", "conv"];
pub(super) const MAX_HANDLES: usize = 8;
const MAX_DEPTH: usize = 6;

#[derive(Clone)]
pub(super) struct Handle {
    pub(super) id: Id,
    pub(super) span: tracing::Span,
}

/// Does nothing if it does not apply.
type Step = fn(&mut Program) -> Option<()>;

const STEPS: [(Step, u32); 19] = [
    (Program::call, 8),
    (Program::call_and_close_late, 3),
    (Program::make_and_enter, 8),
    (Program::make_and_keep, 3),
    (Program::keep_the_entered, 2),
    (Program::enter_a_kept_one, 8),
    (Program::exit_innermost, 14),
    (Program::exit_any, 2),
    (Program::clone_one, 1),
    (Program::drop_one, 5),
    (Program::record, 8),
    (Program::switch, 4),
    (Program::clear, 1),
    (Program::compare, 1),
    (Program::pass, 16),
    (Program::start_a_task, 4),
    (Program::poll_a_task, 12),
    (Program::cancel_a_task, 1),
    (Program::drop_a_task_with_no_enter, 1),
];

pub struct Program {
    profiler: Profiler,
    pub(super) model: Model,
    pub(super) rng: Rng,
    /// Indices into `STEPS`, each as often as its weight.
    menu: Vec<usize>,
    /// Whether spans may have a `parent:` or a quantity, which keep them off the shortcuts.
    is_fancy: bool,
    pub(super) kept: Vec<Handle>,
    pub(super) entered: [Vec<Handle>; THREADS],
    pub(super) made: usize,
    pub(super) thread: usize,
    pub(super) tasks: Vec<Task>,
    log: Vec<String>,
    /// How many entries were in the totals that were compared.
    pub checked: u64,
}

impl Program {
    /// Each program leaves some kinds of step out, so that the others meet in long runs.
    pub fn new(profiler: &Profiler, is_a_layer: bool, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let weigh = |(at, (_, weight)): (usize, &(Step, u32))| {
            std::iter::repeat_n(at, (weight * rng.u32(0..4)) as usize)
        };
        let menu = STEPS.iter().enumerate().flat_map(weigh).chain([0]).collect();
        let disabled = rng.bool();
        if disabled {
            profiler.disable()
        } else {
            profiler.enable()
        }
        profiler.clear();
        let mut model = Model::default();
        (model.disabled, model.is_a_layer) = (disabled, is_a_layer);
        Self {
            profiler: profiler.clone(),
            model,
            menu,
            is_fancy: rng.bool(),
            rng,
            kept: Vec::new(),
            entered: Default::default(),
            tasks: Vec::new(),
            made: 0,
            thread: 0,
            log: vec![format!("seed {seed}, disabled: {disabled}")],
            checked: 0,
        }
    }

    /// Takes a few steps as `thread`.
    pub fn run(&mut self, thread: usize) {
        self.thread = thread;
        for _ in 0..self.rng.usize(1..24) {
            let at = self.menu[self.rng.usize(..self.menu.len())];
            STEPS[at].0(self);
        }
    }

    /// Leaves `thread` in no span, and no span kept.
    pub fn wind_down(&mut self, thread: usize) {
        self.thread = thread;
        while self.exit_innermost().is_some()
            || self.drop_one().is_some()
            || self.drop_a_task_with_no_enter().is_some()
        {
            self.pass();
        }
    }

    pub(super) fn note(&mut self, step: std::fmt::Arguments<'_>) {
        self.log.push(format!("thread {}: {step}", self.thread));
    }

    fn some_kept(&mut self) -> Option<Handle> {
        self.rng.choice(&self.kept).cloned()
    }

    fn some_entered(&mut self) -> Option<Handle> {
        let thread = if self.rng.bool() { self.thread } else { self.rng.usize(..THREADS) };
        self.rng.choice(&self.entered[thread]).cloned()
    }

    fn some_span(&mut self) -> Option<Handle> {
        if self.rng.bool() { self.some_kept() } else { self.some_entered() }
    }

    fn some_label(&mut self) -> Label {
        LABELS[self.rng.usize(..LABELS.len())]
    }

    pub(super) fn make(&mut self) -> Handle {
        let stack: Vec<Id> = self.entered[self.thread].iter().map(|entry| entry.id).collect();
        // The registry does not take a span that is entered again for the current one.
        let is_reentry = stack.split_last().is_some_and(|(top, below)| below.contains(top));
        let is_explicit = is_reentry || self.is_fancy && self.rng.u8(..3) == 0;
        let given = is_explicit.then(|| self.some_span());
        macro_rules! span {
            ($($arguments:tt)*) => {
                match &given {
                    Some(parent) => {
                        let parent = parent.as_ref().and_then(|parent| parent.span.id());
                        info_span!(parent: parent, $($arguments)*)
                    }
                    None => info_span!($($arguments)*),
                }
            };
        }
        let (label, kernel) = (self.some_label(), NAMES[self.rng.usize(..NAMES.len())]);
        let (span, name, label, bytes) = match self.rng.u8(..6 + u8::from(self.is_fancy)) {
            0 => (span!("plain"), "plain", "", 0),
            1 => (span!("other", unread = 1), "other", "", 0),
            2 => (span!("labeled", phase = label), "labeled", label, 0),
            3 => (span!("shown", phase = %label), "shown", label, 0),
            4 => (span!("late", phase = Empty), "late", "", 0),
            5 => (span!("kernel", gpu.name = kernel), kernel, "", 0),
            _ => (span!("copy", phase = label, bytes = 7), "copy", label, 7),
        };
        let parent = given.map_or(stack.last().copied(), |parent| parent.map(|parent| parent.id));
        self.made += 1;
        let id = self.made;
        self.note(format_args!("make {id}: {name} {label:?} in {parent:?}, {is_explicit}"));
        let life = Default::default();
        self.model
            .make(id, Span { name, label, parent, has_explicit_parent: is_explicit, bytes, life });
        Handle { id, span }
    }

    fn release(&mut self, handle: Handle) {
        self.note(format_args!("drop {}", handle.id));
        self.model.release(handle.id);
    }

    fn enter(&mut self, handle: &Handle) -> Option<()> {
        let thread = self.thread;
        (self.entered[thread].len() < MAX_DEPTH && self.model.may_enter(thread, handle.id))
            .then_some(())?;
        self.note(format_args!("enter {}", handle.id));
        enter(&handle.span);
        self.model.enter(thread, handle.id);
        self.entered[thread].push(handle.clone());
        Some(())
    }

    fn exit(&mut self, id: Id) -> Option<()> {
        let stack = &mut self.entered[self.thread];
        let handle = stack.remove(stack.iter().rposition(|entry| entry.id == id)?);
        self.note(format_args!("exit {id}"));
        exit(&handle.span);
        self.model.exit(self.thread, id);
        Some(())
    }

    fn keep(&mut self, pick: fn(&mut Self) -> Option<Handle>) -> Option<()> {
        let handle = pick(self).filter(|_| self.kept.len() < MAX_HANDLES)?;
        self.note(format_args!("clone {}", handle.id));
        self.model.hold(handle.id);
        self.kept.push(handle);
        Some(())
    }

    fn call(&mut self) -> Option<()> {
        self.make_and_enter()?;
        self.pass();
        self.exit_innermost()
    }

    /// A close has a shortcut that trusts the exit before it, so this puts a change between them.
    fn call_and_close_late(&mut self) -> Option<()> {
        let handle = self.make();
        if self.enter(&handle).is_some() {
            self.pass();
            self.exit_innermost();
        }
        match self.rng.u8(..8) {
            0 => self.clear(),
            1 | 2 => self.switch(),
            _ => self.record_on(handle.clone()),
        };
        self.release(handle);
        Some(())
    }

    fn make_and_enter(&mut self) -> Option<()> {
        let handle = self.make();
        let entered = self.enter(&handle);
        self.release(handle);
        entered
    }

    fn make_and_keep(&mut self) -> Option<()> {
        let handle = (self.kept.len() < MAX_HANDLES).then(|| self.make())?;
        self.kept.push(handle);
        Some(())
    }

    fn keep_the_entered(&mut self) -> Option<()> {
        self.keep(Self::some_entered)
    }

    fn clone_one(&mut self) -> Option<()> {
        self.keep(Self::some_kept)
    }

    fn enter_a_kept_one(&mut self) -> Option<()> {
        let handle = self.some_kept()?;
        self.enter(&handle)
    }

    fn exit_innermost(&mut self) -> Option<()> {
        self.exit(self.entered[self.thread].last()?.id)
    }

    fn exit_any(&mut self) -> Option<()> {
        let id = self.rng.choice(&self.entered[self.thread])?.id;
        self.exit(id)
    }

    fn drop_one(&mut self) -> Option<()> {
        let handle = self.kept.swap_remove(self.rng.choice(0..self.kept.len())?);
        self.release(handle);
        Some(())
    }

    fn record(&mut self) -> Option<()> {
        let handle = self.some_span()?;
        self.record_on(handle)
    }

    fn record_on(&mut self, Handle { id, span }: Handle) -> Option<()> {
        if span.has_field("bytes") && self.rng.bool() {
            self.note(format_args!("give {id} bytes"));
            span.record("bytes", 100);
            self.model.span(id).bytes += 100;
        } else if span.has_field("phase") && self.model.may_label(self.thread, id) {
            let label = self.some_label();
            self.note(format_args!("label {id} {label:?}"));
            span.record("phase", label);
            self.model.set_label(id, label);
        } else if span.has_field("gpu.name") && !self.model.is_entered(id) {
            let name = self.rng.choice(NAMES)?;
            self.note(format_args!("name {id} {name}"));
            span.record("gpu.name", name);
            self.model.span(id).name = name;
        }
        Some(())
    }

    fn switch(&mut self) -> Option<()> {
        let disabled = self.rng.u8(..5) < 2;
        self.note(format_args!("disabled: {disabled}"));
        self.model.disabled = disabled;
        if disabled {
            self.profiler.disable()
        } else {
            self.profiler.enable()
        }
        Some(())
    }

    fn clear(&mut self) -> Option<()> {
        // Otherwise a mistake could be wiped before it was seen.
        self.compare();
        self.note(format_args!("clear"));
        self.profiler.clear();
        self.model.clear();
        Some(())
    }

    fn pass(&mut self) -> Option<()> {
        let ns = self.rng.u64(..1000);
        self.note(format_args!("{ns} ns pass"));
        advance_ns(ns as i64);
        self.model.pass(ns);
        Some(())
    }

    pub fn compare(&mut self) -> Option<()> {
        let snapshot = self.profiler.snapshot();
        let (mut totals, mut open) = (BTreeMap::new(), BTreeMap::new());
        let mut in_flight: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
        for series in snapshot.spans() {
            if let Some(age) = series.oldest() {
                let (calls, oldest) = in_flight.entry(series.name()).or_default();
                (*calls, *oldest) = (*calls + series.in_flight(), ns(age).max(*oldest));
            }
            if !series.open_time().is_zero() {
                *open.entry(series.name()).or_default() += ns(series.open_time());
            }
            totals.insert((series.name(), series.label("phase").unwrap_or("")), totals_of(series));
        }
        let mut expected = self.model.totals.clone();
        for rows in [&mut totals, &mut expected] {
            rows.retain(|_, row| *row != Totals::default());
        }
        let steps = || self.log.join("\n");
        assert_eq!(totals, expected, "after\n{}", steps());
        assert_eq!(open, self.model.open_times(), "open times after\n{}", steps());
        assert_eq!(in_flight, self.model.in_flight(), "calls in flight after\n{}", steps());

        let (nodes, folded) = (snapshot.tree().iter(), snapshot.health().tree_folded);
        let entries: u64 = totals.values().map(|totals| totals.entries).sum();
        let in_tree = nodes.fold((folded, 0), |(entries, own), node| {
            (entries + node.entries(), own + ns(node.host_self_time()))
        });
        let own = totals.values().map(|totals| totals.own).sum();
        assert_eq!(in_tree, (entries, own), "the tree after\n{}", steps());
        let mut health = Health::default();
        health.tree_folded = folded;
        assert_eq!(*snapshot.health(), health, "after\n{}", steps());
        self.checked += entries;
        Some(())
    }
}

fn ns(time: Duration) -> u64 {
    time.as_nanos() as u64
}

fn totals_of(series: &Series) -> Totals {
    Totals {
        entries: series.entries(),
        host: ns(series.host_time()),
        own: ns(series.host_self_time()),
        outermost: series.host_distribution().count(),
        longest: series.host_distribution().max().map_or(0, ns),
        closed: series.closed(),
        lifetime: series.lifetime().map_or(0, ns),
        errors: series.errors(),
        failed: series.failed(),
        bytes: series.quantity("bytes").unwrap_or(0.0) as u64,
    }
}
