//! Remembers which spans captured each node of a graph.
//!
//! Say that `layer/linear` ran while a graph was captured, and that `decode` later launches the
//! graph. The node's kernel is then credited to `decode/layer/linear`, with the labels of `decode`.

use std::cell::RefCell;
use std::sync::Mutex;

use foldhash::HashMap;

use super::generations::Generations;
use crate::base::interner::Interner;
use crate::base::sync::lock;
use crate::record::{Inherited, Place, Recorder, VariantId};

const MAX_STEPS: usize = 100_000;
/// Nodes are kept in two generations of this many, and one that is used moves to the newer.
const NODES_A_GENERATION: usize = 1 << 18;
const MAX_GRAFTS: usize = 1 << 16;

thread_local! {
    /// The entries that the thread was in when its capture began. Those are not the graph's.
    static AROUND_CAPTURE: RefCell<Vec<(VariantId, Place)>> = const { RefCell::new(Vec::new()) };
}

/// The number of the last [`Step`] of a path of entries.
type Path = u32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Step {
    before: Option<Path>,
    variant: VariantId,
    /// Where the entry was counted during the capture.
    place: Place,
}

#[derive(Default)]
pub(super) struct Graphs {
    steps: Interner<Step>,
    tables: Mutex<Tables>,
}

#[derive(Clone, Copy)]
struct Node {
    /// It is `None` if the node was captured in no span of its own.
    path: Option<Path>,
    is_clone: bool,
}

#[derive(Default)]
struct Tables {
    nodes: Generations<u64, Node, NODES_A_GENERATION>,
    /// Where a path leads from a launch's place.
    grafts: HashMap<(Option<Place>, Path), Option<Place>>,
}

impl Tables {
    fn path_of(&mut self, id: u64) -> Option<Path> {
        self.nodes.renew(id)?.path
    }
}

impl Graphs {
    /// `entries` is empty when the calling thread's capture ends.
    pub(super) fn note_capture(entries: Vec<(VariantId, Place)>) {
        let _ = AROUND_CAPTURE.try_with(|around| around.replace(entries));
    }

    /// `entries` are those that the calling thread is in, the outermost first. Past the limit, a
    /// node keeps only the outer ones.
    pub(super) fn note_node(&self, node: u64, entries: &[(VariantId, Place)]) {
        // Some may have exited since, such as a span around the very call that began the capture.
        let still_open = AROUND_CAPTURE.try_with(|around| {
            around.borrow().iter().zip(entries).take_while(|(then, now)| then == now).count()
        });
        let mut path = None;
        for &(variant, place) in &entries[still_open.unwrap_or(0)..] {
            let (step, has_room) =
                (Step { before: path, variant, place }, || self.steps.values.len() < MAX_STEPS);
            let Some(next) = self.steps.number(step, |known| *known == step, has_room, || step)
            else {
                break;
            };
            path = Some(next);
        }
        // Instantiating a graph clones each node, and may announce the clone as a new node afterwards.
        let tables = &mut *lock(&self.tables);
        if !tables.nodes.renew(node).is_some_and(|known| known.is_clone) {
            tables.nodes.insert(node, Node { path, is_clone: false });
        }
    }

    pub(super) fn note_clone(&self, node: u64, original: u64) {
        let tables = &mut *lock(&self.tables);
        let path = tables.path_of(original);
        tables.nodes.insert(node, Node { path, is_clone: true });
    }

    /// Where to credit a node of a graph that was launched at `launch`.
    pub(super) fn place_of(
        &self,
        recorder: &Recorder,
        node: u64,
        launch: Option<Place>,
    ) -> Option<Place> {
        let tables = &mut *lock(&self.tables);
        let Some(path) = tables.path_of(node) else { return launch };
        if tables.grafts.len() == MAX_GRAFTS {
            tables.grafts.clear();
        }
        *tables.grafts.entry((launch, path)).or_insert_with(|| self.graft(recorder, path, launch))
    }

    fn graft(&self, recorder: &Recorder, path: Path, launch: Option<Place>) -> Option<Place> {
        let step = |path: Path| self.steps.values.get(path);
        // A span that is around the launch too, such as `main`, is not entered a second time.
        let is_new = |step: &&Step| {
            launch.is_none_or(|launch| {
                step.place.is_folded || !recorder.places.is_within(launch, step.place)
            })
        };
        let steps = Vec::from_iter(
            std::iter::successors(step(path), |last| step(last.before?)).take_while(is_new),
        );
        steps.into_iter().rev().fold(launch, |outer, step| {
            Some(
                recorder.place(
                    outer.map_or(Inherited::NOTHING, |outer| outer.for_children),
                    step.variant,
                ),
            )
        })
    }
}
