use std::cell::Cell;

use super::*;
use crate::support::allocator;

#[test]
fn a_launch_allocates_nothing_and_calls_neither_cupti_nor_the_driver() {
    thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });
    plainly(|_| {
        let span = info_span!("step");
        let launch = || (call(c"cuLaunchKernel"), span.in_scope(|| call(c"cuGraphLaunch")));
        launch();
        let calls = test_calls_here();
        allocator::at_each_allocation(Some(|| ALLOCATIONS.set(ALLOCATIONS.get() + 1)));
        (0..1000).for_each(|_| _ = launch());
        allocator::at_each_allocation(None);
        assert_eq!((ALLOCATIONS.get(), test_calls_here()), (0, calls));
    });
}

#[test]
fn memory_is_flat_over_launches_and_records() {
    plainly(|profiler| {
        let launch = test_function(c"cuLaunchKernel".as_ptr());
        let work = |count| {
            let _span = info_span!("step").entered();
            for _ in 0..count {
                let id = test_take_id();
                test_enter(launch, id);
                Work { id, ..Work::kernel(c"k", 1) }.record();
                test_advance(2);
            }
            profiler.flush().unwrap();
        };
        work(100_000);
        // Buffers come and go, and a record that left 8 bytes behind would leave more than this.
        let growth = allocator::growth_in(|| work(300_000));
        assert!(growth < 2 << 20, "{growth}");
        let snapshot = profiler.snapshot();
        assert_eq!(
            (rows(&snapshot), devices(&snapshot)[0][1]),
            (vec!["step k 400000 400000".to_owned()], 400_000)
        );
    });
}

#[test]
fn a_name_that_doubles_at_each_level_is_cut_while_it_is_demangled() {
    // Each parameter after the first is a `P<T, T>`, where `T` is the parameter before it.
    let name = |last: &str| {
        let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().take(22);
        let levels: String = digits.map(|at| format!("S_IS{at}_S{at}_E")).collect();
        std::ffi::CString::new(format!("_Z1f1PIiiE{levels}{last}")).unwrap()
    };
    plainly(|profiler| {
        run(c"first", 1);
        profiler.flush().unwrap();
        let peak = allocator::peak_in(|| {
            for last in ["i", "l"] {
                run(Box::leak(name(last).into_boxed_c_str()), 2);
            }
            profiler.flush().unwrap();
        });
        assert!(peak < 2 << 20, "{peak}");
        let snapshot = profiler.snapshot();
        let names = [0, 1].map(|at| snapshot.kernels()[at].name());
        assert_ne!(names[0], names[1]);
        for name in names {
            let (start, hash) = name.split_once("… #").unwrap();
            assert!(start.starts_with("f(P<int, int>, P<P<int, int>, P<int, int> >, "), "{start}");
            assert_eq!((start.len(), hash.len()), (4096, 16));
        }
    });
}

#[test]
fn a_backlog_of_buffers_is_counted_and_not_decoded() {
    // A buffer holds 1,057 records, and one that is running keeps it from coming back.
    const BUFFERS: u64 = 1030;
    plainly(|profiler| {
        for _ in 0..BUFFERS {
            let work = Work::kernel(c"k", 1).launch();
            test_record(&work, true);
            (1..1057).for_each(|_| work.record());
        }
        test_end_running_work();
        let snapshot = flushed(profiler);
        let counts = (snapshot.kernels()[0].count(), losses(&snapshot));
        assert_eq!(counts, (1024 * 1057, [(BUFFERS - 1024) * 1057, 0, 0, 0]));
    });
}

#[test]
fn names_and_rows_past_their_limits_overflow_and_lose_no_time() {
    strictly(
        |builder| builder.label("n"),
        |profiler| {
            let names = Vec::from_iter((0..5000).map(|n| name(format!("k{n}"))));
            for n in 0..6 {
                info_span!("step", n).in_scope(|| names.iter().for_each(|name| run(name, 1)));
            }
            let snapshot = flushed(profiler);
            let count = |is_overflow| -> u64 {
                let rows = snapshot
                    .kernels()
                    .iter()
                    .filter(|row| (row.name() == "(overflow)") == is_overflow);
                rows.map(|row| row.count()).sum()
            };
            assert!(
                (20_000..=20_006).contains(&snapshot.kernels().len()),
                "{}",
                snapshot.kernels().len()
            );
            assert_eq!(
                (count(false) + count(true), losses(&snapshot)),
                (30_000, [0, 0, 0, count(true)])
            );
            assert_eq!(times(&snapshot, "step", &[("n", "5")]), (5000, 5000, 5000));
        },
    );
}

#[test]
fn very_long_names_are_cut_and_stay_distinct() {
    plainly(|profiler| {
        let deep = format!("_Z1kI{}i{}Evv", "1aI".repeat(20_000), "E".repeat(20_000));
        for text in ["é".repeat(50_000) + "a", "é".repeat(50_000) + "b", deep] {
            run(name(text), 1);
        }
        let snapshot = flushed(profiler);
        let lengths = Vec::from_iter(snapshot.kernels().iter().map(|row| row.name().len()));
        assert!(lengths.len() == 3 && lengths.iter().all(|&length| length < 4200), "{lengths:?}");
    });
}

#[test]
fn a_full_tree_loses_no_kernel() {
    strictly(
        |builder| builder.max_tree_depth(1),
        |profiler| {
            let graph = Graph::capture(|graph| {
                info_span!("node").in_scope(|| graph.add(Work::kernel(c"k", 4)))
            });
            info_span!("outer").in_scope(|| {
                info_span!("inner").in_scope(|| run(c"k", 3));
                graph.run();
            });
            let snapshot = flushed(profiler);
            assert_eq!(tree(&snapshot), ["outer 7 7"]);
            assert_eq!(
                ["outer", "inner", "node"].map(|name| times(&snapshot, name, &[])),
                [(7, 0, 2), (3, 3, 1), (4, 4, 1)]
            );
        },
    );
}

#[test]
fn a_graph_in_use_keeps_its_spans_while_a_million_other_nodes_come_and_go() {
    plainly(|profiler| {
        let capture = || {
            Graph::capture(|graph| info_span!("node").in_scope(|| graph.add(Work::kernel(c"k", 1))))
        };
        let (used, unused) = (capture(), capture());
        let mut growth = Vec::new();
        for graph in 1000..1010 {
            let _span = info_span!("other").entered();
            growth.push(allocator::growth_in(|| {
                (0..100_000).for_each(|node| test_make_node(graph << 32 | node, 0))
            }));
            used.run();
            profiler.flush().unwrap();
        }
        info_span!("launch").in_scope(|| unused.run());
        assert_eq!(rows(&flushed(profiler)), ["launch k 1 1", "node k 10 10"]);
        assert!(growth[6..].iter().sum::<usize>() < 1 << 20, "{growth:?}");
    });
}
