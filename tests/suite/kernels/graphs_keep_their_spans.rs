use super::*;

/// Two layers, each with a linear and an addition, and then a copy.
fn model(graph: &mut Graph) {
    for _ in 0..2 {
        info_span!("layer").in_scope(|| {
            info_span!("linear").in_scope(|| graph.add(Work::kernel(c"gemm", 100)));
            graph.add(Work::kernel(c"add", 10));
        });
    }
    graph.add(Work::copy(Memory::Device, Memory::Pinned, 8, 1));
}

const ONE_DECODE: [&str; 3] =
    ["decode 220 0", "decode/layer 220 20", "decode/layer/linear 200 200"];

#[test]
fn nodes_go_under_the_launch_with_its_labels_and_keep_the_spans_that_captured_them() {
    strictly(
        |builder| builder.label("model"),
        |profiler| {
            let graph = info_span!("warm_up", model = "none").in_scope(|| Graph::capture(model));
            assert!(flushed(profiler).kernels().is_empty());
            for model in ["a", "a", "b"] {
                info_span!("decode", model).in_scope(|| graph.run());
            }
            let snapshot = flushed(profiler);
            assert_eq!(
                tree(&snapshot),
                [
                    "decode:a 440 0",
                    "decode:a/layer:a 440 40",
                    "decode:a/layer:a/linear:a 400 400",
                    "decode:b 220 0",
                    "decode:b/layer:b 220 20",
                    "decode:b/layer:b/linear:b 200 200",
                ]
            );
            assert_eq!(times(&snapshot, "decode", &[("model", "a")]), (440, 0, 8));
            assert!(rows(&snapshot).contains(&"decode:a copy to the host 2 2".to_owned()));
            assert_eq!(snapshot.find("layer", &[("model", "a")]).unwrap().entries(), 0);
            assert!(snapshot.health().is_clean());
            assert_eq!(tree(&Snapshot::from_json(&snapshot.to_json()).unwrap()), tree(&snapshot));
        },
    );
}

#[test]
fn a_clone_keeps_its_spans_though_it_is_then_announced_as_a_new_node() {
    plainly(|profiler| {
        test_announce_clones_first();
        let captured = Graph::capture(model);
        let graph = info_span!("instantiate").in_scope(|| captured.instantiate());
        info_span!("decode").in_scope(|| graph.run());
        assert_eq!(tree(&flushed(profiler)), ONE_DECODE);
    });
}

#[test]
fn the_records_of_one_launch_may_come_in_many_flushes() {
    plainly(|profiler| {
        let graph = Graph::capture(model);
        for work in info_span!("decode").in_scope(|| graph.launch()).into_iter().rev() {
            work.record();
            profiler.flush().unwrap();
        }
        assert_eq!(tree(&profiler.snapshot()), ONE_DECODE);
    });
}

#[test]
fn a_clone_keeps_the_spans_of_its_original_and_not_those_that_cloned_it() {
    plainly(|profiler| {
        let graph = Graph::capture(model);
        let clone =
            elsewhere(|| info_span!("clone").in_scope(|| graph.instantiate().instantiate()));
        info_span!("decode").in_scope(|| clone.run());
        assert_eq!(tree(&flushed(profiler)), ONE_DECODE);
    });
}

#[test]
fn a_span_that_ends_before_the_first_node_hides_none_of_the_graphs() {
    plainly(|profiler| {
        let mut graph = Graph::new();
        info_span!("warm_up").in_scope(|| {
            info_span!("begin_capture").in_scope(|| call(c"cuStreamBeginCapture_v2_ptsz"));
            model(&mut graph);
            call(c"cuStreamEndCapture_ptsz");
        });
        info_span!("decode").in_scope(|| graph.instantiate().run());
        assert_eq!(tree(&flushed(profiler)), ONE_DECODE);
    });
}

#[test]
fn a_span_around_both_the_capture_and_the_launch_is_not_entered_twice() {
    plainly(|profiler| {
        let graph = Graph::capture(|graph| info_span!("decode").in_scope(|| model(graph)));
        info_span!("decode").in_scope(|| graph.run());
        assert_eq!(tree(&flushed(profiler)), ONE_DECODE);
    });
}

#[test]
fn a_node_that_is_added_by_hand_keeps_the_span_that_added_it() {
    plainly(|profiler| {
        let (_main, mut graph) = (info_span!("main").entered(), Graph::new());
        Graph::capture(|_| {});
        info_span!("sample").in_scope(|| graph.add_by_hand(Work::kernel(c"top_k", 3)));
        info_span!("decode").in_scope(|| graph.instantiate().run());
        assert_eq!(
            tree(&flushed(profiler)),
            ["main 3 0", "main/decode 3 0", "main/decode/sample 3 3"]
        );
    });
}

#[test]
fn a_graph_that_is_launched_in_no_span_still_has_its_own() {
    plainly(|profiler| {
        Graph::capture(model).run();
        assert_eq!(
            rows(&flushed(profiler)),
            ["- copy to the host 1 1", "layer add 2 20", "linear gemm 2 200"]
        );
    });
}

#[test]
fn a_graph_outlasts_a_clear_and_may_be_captured_while_disabled_or_between_looks() {
    plainly(|profiler| {
        let before_a_clear = Graph::capture(model);
        profiler.disable();
        let while_disabled = Graph::capture(model);
        profiler.enable();
        profiler.set_kernels(false).unwrap();
        let between_looks = Graph::capture(model);
        profiler.set_kernels(true).unwrap();
        for graph in [before_a_clear, while_disabled, between_looks] {
            profiler.clear();
            info_span!("decode").in_scope(|| graph.run());
            assert_eq!(tree(&flushed(profiler)), ONE_DECODE);
        }
    });
}

#[test]
fn a_graph_from_before_the_first_look_goes_whole_to_the_span_that_launches_it() {
    with_doubles(|| {
        let profiler = install(timing_kernels().kernels(false));
        let graph = Graph::capture(model);
        profiler.set_kernels(true).unwrap();
        let clone = info_span!("clone").in_scope(|| graph.instantiate());
        info_span!("decode").in_scope(|| (graph.run(), clone.run()));
        assert_eq!(tree(&flushed(&profiler)), ["decode 440 440"]);
    });
}
