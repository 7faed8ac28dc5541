//! `init` installs a subscriber of our own, which has to do what programs expect of a `Registry`.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::mpsc::sync_channel;

use tracing::span::EnteredSpan;
use tracing::{Id, Span, dispatcher, info_span};
use tracing_subscriber::prelude::*;

use crate::support::allocator::{self, allocations_in, growth_in};
use crate::support::*;

fn current() -> Option<&'static str> {
    Span::current().metadata().map(|metadata| metadata.name())
}

#[test]
fn the_current_span_is_the_threads_innermost() {
    isolated(|| {
        let profiler = mocked().label("phase").filter("info").init().unwrap();
        let outer = info_span!("outer", phase = tracing::field::Empty).entered();
        let inner = info_span!("inner").entered();
        assert_eq!((current(), elsewhere(current)), (Some("inner"), None));
        assert_eq!(tracing::debug_span!("left out").in_scope(current), Some("inner"));
        assert_eq!(outer.in_scope(current), Some("outer"));
        let outer = outer.exit();
        assert_eq!(current(), Some("inner"));
        drop(inner);
        assert_eq!(current(), None);
        outer.in_scope(|| _ = Span::current().record("phase", "late"));
        assert_eq!(row(&profiler, "outer", &[("phase", "late")]).entries(), 1);

        profiler.disable();
        assert_eq!(info_span!("uncounted").in_scope(current), Some("uncounted"));
    });
}

#[test]
fn the_current_span_is_right_at_any_depth_and_in_any_order_of_exits() {
    isolated(|| {
        let _profiler = mocked().init().unwrap();
        let is_innermost =
            |guards: &[EnteredSpan]| Span::current().id() == guards.last().and_then(|top| top.id());
        for stride in [1, 7, 64, 149] {
            let mut guards = Vec::new();
            for step in 0..750 {
                // It grows to 150, then loses and gains one in turn, and then shrinks to nothing.
                if step < 150 || step < 600 && step % 2 == 1 {
                    guards.push(info_span!("level").entered());
                } else {
                    drop(guards.remove(step * stride % guards.len()));
                }
                assert!(is_innermost(&guards), "step {step}, stride {stride}");
            }
            assert_eq!((guards.len(), current()), (0, None));
        }
    });
}

#[test]
fn a_span_can_be_made_and_closed_while_its_thread_ends() {
    struct Late;
    impl Drop for Late {
        fn drop(&mut self) {
            let span = info_span!("late").entered();
            SEEN.lock().unwrap().push((current(), span.id().unwrap().into_u64() as u32));
        }
    }
    thread_local!(static LATE: Late = const { Late });
    static SEEN: Mutex<Vec<(Option<&str>, u32)>> = Mutex::new(Vec::new());
    isolated(|| {
        let _profiler = mocked().init().unwrap();
        // What is touched first is destroyed last, here after the profiler's own storage.
        let work = || LATE.with(|_| info_span!("early").in_scope(|| {}));
        (0..200).for_each(|_| std::thread::spawn(work).join().unwrap());
        let seen = SEEN.lock().unwrap();
        assert_eq!(seen.len(), 200);
        assert!(seen.iter().all(|&(name, place)| name == Some("late") && place < 128), "{seen:?}");
    });
}

#[test]
fn a_deep_stack_of_guards_can_be_dropped_while_its_thread_ends() {
    struct Guards(RefCell<Vec<EnteredSpan>>);
    impl Drop for Guards {
        fn drop(&mut self) {
            self.0.get_mut().clear();
            SEEN.lock().unwrap().extend([current(), info_span!("late").in_scope(current)]);
        }
    }
    thread_local!(static GUARDS: Guards = const { Guards(RefCell::new(Vec::new())) });
    static SEEN: Mutex<Vec<Option<&str>>> = Mutex::new(Vec::new());
    isolated(|| {
        let _profiler = mocked().init().unwrap();
        let enter = |guards: &Guards| {
            guards.0.borrow_mut().extend((0..200).map(|_| info_span!("deep").entered()))
        };
        std::thread::spawn(move || GUARDS.with(enter)).join().unwrap();
        assert_eq!(*SEEN.lock().unwrap(), [None, Some("late")]);
    });
}

#[test]
fn a_call_ends_with_its_last_handle_whatever_children_it_has() {
    isolated(|| {
        let profiler = mocked().init().unwrap();
        let closed = || row(&profiler, "parent", &[]).closed();
        let parent = info_span!("parent");
        let (handle, child) = parent.in_scope(|| (Span::current(), info_span!("child")));
        let named_child = info_span!(parent: &parent, "child");
        let _root = parent.in_scope(|| info_span!(parent: None, "no child"));
        for holder in [parent, handle] {
            assert_eq!(closed(), 0);
            elsewhere(|| drop(holder));
        }
        assert_eq!(closed(), 1);
        drop((child, named_child));
        assert_eq!(closed(), 1);
    });
}

#[test]
fn a_long_chain_of_parents_closes_without_recursion() {
    isolated(|| {
        let profiler = mocked().init().unwrap();
        let first = info_span!("first");
        first.in_scope(|| {});
        drop((0..200_000).fold(first, |parent, _| info_span!(parent: &parent, "link")));
        assert_eq!(row(&profiler, "first", &[]).closed(), 1);
    });
}

#[test]
fn a_stale_or_made_up_id_touches_no_span() {
    isolated(|| {
        let profiler = mocked().init().unwrap();
        let stale = info_span!("gone").id().unwrap();
        let heir = info_span!("heir");
        heir.in_scope(|| {});
        for id in [stale, Id::from_u64(1), Id::from_u64(u64::MAX)] {
            info_span!(parent: &id, "orphan").in_scope(|| {});
            dispatcher::get_default(|subscriber| {
                subscriber.enter(&id);
                assert!(subscriber.current_span().id().is_none());
                subscriber.exit(&id);
                assert!(!subscriber.try_close(subscriber.clone_span(&id)));
                assert!(!subscriber.try_close(id.clone()));
            });
        }
        assert_eq!(tree(&profiler.snapshot()), ["heir 1 0 0", "orphan 3 0 0"]);
        assert_eq!(row(&profiler, "heir", &[]).closed(), 0);
        drop(heir);
        assert_eq!(row(&profiler, "heir", &[]).closed(), 1);
    });
}

/// A Registry closes a span's parent through whichever subscriber is the default by then.
#[test]
fn the_ids_of_a_scoped_registry_are_never_ours() {
    isolated(|| {
        let _profiler = mocked().init().unwrap();
        let ids = || -> HashSet<_> {
            let hundred = || (0..100).map(|_| info_span!("span")).collect::<Vec<_>>();
            (0..10).flat_map(|_| hundred()).filter_map(|span| span.id()).collect()
        };
        let scoped = tracing_subscriber::registry().with(mocked().build().unwrap().0);
        let (theirs, ours) = (tracing::subscriber::with_default(scoped, ids), ids());
        assert_eq!((theirs.len(), ours.len()), (1000, 1000));
        assert!(theirs.is_disjoint(&ours));
    });
}

#[test]
fn memory_grows_in_small_steps_with_the_live_spans() {
    isolated(|| {
        let _profiler = mocked().init().unwrap();
        let mut live = Vec::with_capacity(100_000);
        live.push(info_span!("live"));
        let steps = (1..live.capacity()).map(|_| growth_in(|| live.push(info_span!("live"))));
        let largest = steps.max().unwrap();
        assert!(largest < 100_000, "{largest} bytes at once");
    });
}

#[test]
fn forgotten_guards_take_bounded_memory_and_hide_no_outer_span() {
    isolated(|| {
        let _profiler = mocked().init().unwrap();
        let _outer = info_span!("outer").entered();
        let leaky = info_span!("leaky");
        let forget = || (0..100_000).for_each(|_| std::mem::forget(leaky.enter()));
        forget();
        assert_eq!(growth_in(forget), 0);
        drop(leaky);
        assert_eq!(current(), Some("outer"));
    });
}

#[test]
fn spans_that_close_on_other_threads_share_no_id_and_free_theirs() {
    const EACH: u64 = 100_000;
    isolated(|| {
        let profiler = mocked().init().unwrap();
        let open = Mutex::new(HashSet::with_capacity(4096));
        // An id's low half says where its span is kept.
        let place = |span: &Span| span.id().unwrap().into_u64() as u32;
        let make = || {
            let span = info_span!("job");
            span.in_scope(|| {});
            assert!(open.lock().unwrap().insert(place(&span)));
            assert!(place(&span) < 4096, "{}", place(&span));
            span
        };
        let close = |span: Span| assert!(open.lock().unwrap().remove(&place(&span)));
        std::thread::scope(|scope| {
            for _ in 0..3 {
                let (jobs, inbox) = sync_channel(100);
                scope.spawn(move || (0..EACH).try_for_each(|_| jobs.send(make())));
                scope.spawn(move || inbox.into_iter().for_each(close));
            }
        });
        assert_eq!(row(&profiler, "job", &[]).closed(), 3 * EACH);
    });
}

#[test]
fn short_threads_give_their_ids_back_and_a_steady_state_allocates_nothing() {
    isolated(|| {
        let _profiler = mocked().init().unwrap();
        let call = || info_span!("outer").in_scope(|| info_span!("inner").entered().id().unwrap());
        let places: HashSet<_> = (0..500).map(|_| elsewhere(call).into_u64() as u32).collect();
        assert!(places.iter().all(|&place| place <= 64), "{places:?}");
        let calls = || (0..1000).for_each(|_| _ = call());
        calls();
        assert_eq!(allocations_in(calls), 0);
    });
}

#[test]
fn an_allocator_may_open_spans() {
    isolated(|| {
        let profiler = mocked().init().unwrap();
        allocator::open_spans();
        let work = || {
            let _outer = info_span!("outer").entered();
            let held: Vec<_> = (0..1000).map(|_| info_span!("held").entered()).collect();
            held.into_iter().rev().for_each(drop);
            assert_eq!(current(), Some("outer"));
        };
        elsewhere(work);
        assert_eq!(row(&profiler, "held", &[]).closed(), 1000);
        assert!(row(&profiler, "allocate", &[]).entries() > 0);
    });
}
