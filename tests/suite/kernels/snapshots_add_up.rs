use super::*;

fn step(kernel: &'static CStr, ns: u64) {
    info_span!("step").in_scope(|| {
        info_span!("linear").in_scope(|| run(kernel, ns));
        Work::copy(Memory::Pinned, Memory::Device, 64, 1).after(ns).run();
    });
    test_advance(1000);
}

#[test]
fn an_interval_has_only_its_own_work() {
    plainly(|profiler| {
        step(c"early", 100);
        step(c"both", 10);
        test_drop_records(2);
        let earlier = flushed(profiler);
        step(c"both", 20);
        test_drop_records(1);
        let interval = flushed(profiler).since(&earlier).unwrap();
        assert_eq!(rows(&interval), ["linear both 1 20", "step copy to the device 1 1"]);
        assert_eq!(tree(&interval), ["step 20 0", "step/linear 20 20"]);
        assert_eq!(interval.find("step", &[]).unwrap().copy_bytes(), Some(64));
        assert_eq!((devices(&interval), losses(&interval)), (vec![[0, 21, 1000]], [1, 0, 0, 0]));
    });
}

#[test]
fn an_interval_has_the_kernels_of_a_span_that_exited_before_it() {
    plainly(|profiler| {
        let work = info_span!("outer")
            .in_scope(|| info_span!("inner").in_scope(|| Work::kernel(c"k", 5).launch()));
        let earlier = flushed(profiler);
        work.record();
        assert_eq!(
            tree(&flushed(profiler).since(&earlier).unwrap()),
            ["outer 5 0", "outer/inner 5 5"]
        );
    });
}

#[test]
fn ranks_are_merged_from_their_json_and_keep_their_own_devices() {
    let child = Child::new(|| {
        load_doubles();
        let rank = std::env::var("NUMBER").unwrap().parse().unwrap();
        let profiler = install(timing_kernels().rank(rank).kernels(rank > 0));
        step(c"gemm", u64::from(rank) * 100);
        eprint!("{}", finish(&profiler).to_json());
    });
    let rank = |number| child.run(&[("LD_LIBRARY_PATH", doubles()), ("NUMBER", Path::new(number))]);
    let merged =
        Snapshot::merge(["0", "1", "2"].map(|number| Snapshot::from_json(&rank(number)).unwrap()))
            .unwrap();
    assert_eq!(rows(&merged), ["linear gemm 2 300", "step copy to the device 2 2"]);
    assert_eq!(tree(&merged), ["step 300 0", "step/linear 300 300"]);
    assert_eq!(times(&merged, "step", &[]), (300, 0, 2));
    assert_eq!(devices(&merged), [[0, 101, 1000], [0, 201, 1000]]);
}

#[test]
fn a_device_keeps_its_busy_time_beside_as_many_queues_as_there_can_be() {
    plainly(|profiler| {
        for number in 0..256 {
            profiler.gpu_queue(&format!("queue {number}")).work("blur").done(1, 2);
        }
        step(c"gemm", 100);
        let snapshot = flushed(profiler);
        assert_eq!((devices(&snapshot).len(), devices(&snapshot)[0]), (257, [0, 101, 1000]));
        assert!(snapshot.to_string().contains("\ndevice or queue "), "{snapshot}");
    });
}
