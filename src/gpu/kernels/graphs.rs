//! Remembers in which spans each node of a CUDA graph was captured.
//!
//! Say that `layer/linear` ran while a graph was captured, and that `decode` later launches the
//! graph. The node's kernel is then credited to `decode/layer/linear`, with the labels of `decode`.
//! We call `layer/linear` the node's *path*.

use std::cell::RefCell;
use std::sync::Mutex;

use foldhash::HashMap;

use super::generations::Generations;
use crate::base::interner::Interner;
use crate::base::sync::lock;
use crate::record::{Inherited, Place, Recorder, VariantId};

const MAX_PATHS: usize = 100_000;
/// At least this many of the nodes that were used most recently are remembered, and at most twice
/// as many.
const NODES_A_GENERATION: usize = 1 << 18;
/// The cache of places is emptied when it has this many.
const MAX_CACHED_PLACES: usize = 1 << 16;

thread_local! {
    /// The entries that the thread was in when it began its capture. They are no part of any path.
    static AROUND_CAPTURE: RefCell<Vec<(VariantId, Place)>> = const { RefCell::new(Vec::new()) };
}

/// The number of a [`Path`] in [`Graphs::paths`].
type PathId = u32;

/// Nested entries, given as the innermost entry and the path of the entries around it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Path {
    outer: Option<PathId>,
    /// The innermost entry's callsite and own labels.
    variant: VariantId,
    /// Where the innermost entry was counted during the capture.
    place: Place,
}

#[derive(Default)]
pub(super) struct Graphs {
    paths: Interner<Path>,
    tables: Mutex<Tables>,
}

#[derive(Clone, Copy)]
struct Node {
    /// It is `None` if the node was captured in no span but those around the whole capture.
    path: Option<PathId>,
    is_clone: bool,
}

#[derive(Default)]
struct Tables {
    /// By CUPTI's id for the node.
    nodes: Generations<u64, Node, NODES_A_GENERATION>,
    /// A cache of the answers of `place_under_launch`, by the launch's place and the path.
    places: HashMap<(Option<Place>, PathId), Option<Place>>,
}

impl Tables {
    fn path_of(&mut self, node: u64) -> Option<PathId> {
        self.nodes.get_and_keep(node)?.path
    }
}

impl Graphs {
    /// Notes the entries that the calling thread is in as it begins a capture. When the capture
    /// ends, call it with no entries.
    pub(super) fn note_capture(entries: Vec<(VariantId, Place)>) {
        let _ = AROUND_CAPTURE.try_with(|around| around.replace(entries));
    }

    /// Notes a node that the calling thread has just made. `entries` are the entries that the
    /// thread is in, the outermost first. Once there is no room for new paths, a node gets the
    /// longest outer part of its path that is known already.
    pub(super) fn note_node(&self, node: u64, entries: &[(VariantId, Place)]) {
        // Leave out the entries that were around the capture when it began, as far as they are
        // still open. One that has exited may be a span around the very call that began the
        // capture.
        let still_open = AROUND_CAPTURE.try_with(|around| {
            around.borrow().iter().zip(entries).take_while(|(then, now)| then == now).count()
        });
        let has_room = || self.paths.values.len() < MAX_PATHS;
        let mut path = None;
        for &(variant, place) in &entries[still_open.unwrap_or(0)..] {
            let longer = Path { outer: path, variant, place };
            match self.paths.number(longer, |known| *known == longer, has_room, || longer) {
                Some(id) => path = Some(id),
                None => break,
            }
        }
        // Instantiating a graph clones each node, and CUPTI may report the clone as a new node
        // afterwards. The clone must keep the path of its original.
        let tables = &mut *lock(&self.tables);
        if !tables.nodes.get_and_keep(node).is_some_and(|known| known.is_clone) {
            tables.nodes.insert(node, Node { path, is_clone: false });
        }
    }

    /// Gives a node that is a copy of `original` the same path.
    pub(super) fn note_clone(&self, node: u64, original: u64) {
        let tables = &mut *lock(&self.tables);
        let path = tables.path_of(original);
        tables.nodes.insert(node, Node { path, is_clone: true });
    }

    /// Where to credit the work of a node, if its graph was launched in the place `launch`.
    pub(super) fn place_of(
        &self,
        recorder: &Recorder,
        node: u64,
        launch: Option<Place>,
    ) -> Option<Place> {
        let tables = &mut *lock(&self.tables);
        let Some(path) = tables.path_of(node) else { return launch };
        if tables.places.len() == MAX_CACHED_PLACES {
            tables.places.clear();
        }
        let cached = tables.places.entry((launch, path));
        *cached.or_insert_with(|| self.place_under_launch(recorder, path, launch))
    }

    /// The place that a thread would reach if it were in `launch`, and entered the spans of `path`.
    fn place_under_launch(
        &self,
        recorder: &Recorder,
        path: PathId,
        launch: Option<Place>,
    ) -> Option<Place> {
        let mut innermost_first = Vec::new();
        let mut next = Some(path);
        while let Some(path) = next.and_then(|id| self.paths.values.get(id)) {
            // A span that is around the launch too, such as `main`, is not entered a second time.
            if let Some(launch) = launch
                && !path.place.is_folded
                && recorder.places.is_within(launch, path.place)
            {
                break;
            }
            innermost_first.push(path.variant);
            next = path.outer;
        }
        let mut place = launch;
        for variant in innermost_first.into_iter().rev() {
            let inherited = place.map_or(Inherited::NOTHING, |outer| outer.for_children);
            place = Some(recorder.place(inherited, variant));
        }
        place
    }
}
