//! The list of checks, in the order in which they run.

use std::path::Path;

use crate::rig::Rig;
use crate::{
    Fallible, capture, costs, devices, graphs, idle, kernels, launches, raw_records, report,
    sharing, streams, switching, times,
};

struct Check {
    name: &'static str,
    /// It is `cupti` or `driver`. If CUPTI hangs, `run.sh` moves the checks that need it to the end.
    needs: &'static str,
    /// It gets the folder for the suite's results.
    run: fn(&Path) -> Fallible,
}

/// A check gets a [`Rig`]. One that is marked `own_setup` gets the folder for results instead.
macro_rules! check {
    ($needs:ident, $check:path) => {
        Check { name: stringify!($check), needs: stringify!($needs), run: |_| $check(&Rig::new()?) }
    };
    ($needs:ident, $check:path, own_setup) => {
        Check { name: stringify!($check), needs: stringify!($needs), run: $check }
    };
}

/// Time may run out, so the checks that tell the most come first.
const CHECKS: &[Check] = &[
    // These show whether timing works at all, and leave files to study if it does not.
    check!(cupti, switching::timing_is_on_before_any_context, own_setup),
    check!(cupti, kernels::ids_come_with_callbacks_alone),
    check!(driver, times::match_kernels_of_known_length),
    check!(cupti, raw_records::are_saved, own_setup),
    check!(cupti, launches::cublas_is_seen),
    check!(cupti, report::of_a_small_server_is_written, own_setup),
    // Most programs rely on these.
    check!(cupti, idle::a_planted_delay_and_synchronisation_are_found),
    check!(cupti, kernels::match_events_on_kernels_of_known_length),
    check!(cupti, launches::a_second_thread_is_seen),
    check!(cupti, launches::launch_kernel_ex_is_seen),
    check!(cupti, graphs::a_graph_keeps_its_layers),
    check!(cupti, graphs::a_graph_from_before_cupti_goes_to_its_launch),
    check!(cupti, idle::idle_and_busy_add_up_on_one_stream),
    check!(cupti, idle::idle_and_busy_add_up_on_two_threads),
    check!(cupti, idle::a_pageable_copy_behind_a_kernel_is_a_driver_call),
    check!(cupti, switching::the_first_start_with_work_in_flight),
    check!(cupti, switching::off_and_on_with_work_in_flight),
    check!(cupti, kernels::cost_of_a_launch),
    check!(cupti, kernels::an_exit_with_work_in_flight_is_clean),
    check!(cupti, kernels::finish_does_not_wait_for_a_kernel),
    check!(driver, times::match_plain_events),
    check!(driver, times::self_time_leaves_out_children),
    check!(driver, times::queue_delay_is_the_wait_behind_a_kernel),
    check!(driver, times::queue_delay_is_small_on_an_idle_stream),
    check!(driver, streams::two_threads_have_their_own_per_thread_streams),
    check!(driver, streams::two_streams_are_timed_apart),
    check!(driver, capture::on_this_thread_is_unchanged),
    check!(driver, devices::nvml_and_nvidia_smi_agree),
    check!(driver, devices::the_attached_device_is_sampled_while_it_works),
    check!(driver, costs::host_time_per_entry),
    // These are of rarer cases, or take longer, or are the likeliest to hang.
    check!(driver, capture::on_this_thread_survives_pending_events),
    check!(driver, capture::on_another_thread_survives_pending_events),
    check!(cupti, graphs::a_flush_does_not_ruin_a_capture),
    check!(cupti, graphs::a_graph_keeps_its_layers_in_a_second_look),
    check!(driver, sharing::one_connection_gives_no_wrong_delay, own_setup),
    check!(driver, sharing::a_green_context_is_timed_or_counted_as_failed),
    check!(driver, costs::slowdown_of_a_loop),
    check!(driver, costs::records_that_fit_behind_a_kernel),
    check!(cupti, switching::many_looks_while_another_thread_launches),
    check!(cupti, graphs::a_million_records_of_graphs_leak_nothing),
    check!(driver, costs::a_budget_is_kept_and_its_estimate_is_right),
];

pub fn list() {
    for check in CHECKS {
        println!("{} {}", check.name, check.needs);
    }
}

pub fn run(name: &str, folder: &Path) -> Fallible {
    let check = CHECKS.iter().find(|check| check.name == name).ok_or("there is no such check")?;
    (check.run)(folder)
}
