//! The integration tests, in one binary so that they link once.

mod set_ups;
mod support;

mod api_is_conventional;
mod bad_settings_are_named;
#[cfg(feature = "otel")]
mod bridge_exports_the_totals;
mod calls;
mod caps_lose_no_time;
#[cfg(all(feature = "cli", target_os = "linux"))]
mod cli;
mod control_is_safe_mid_span;
#[cfg(all(feature = "cuda", target_os = "linux"))]
mod cuda;
#[cfg(all(feature = "devices", target_os = "linux"))]
mod devices;
mod errors_are_counted;
mod filter_changes_while_running;
#[cfg(target_os = "linux")]
mod forks_are_survived;
mod histograms_are_chosen;
mod imports_go_one_way;
mod init_needs_no_registry;
mod instruments;
#[cfg(all(feature = "kernels", feature = "cuda", target_os = "linux"))]
mod kernels;
mod labels_split_totals;
#[cfg(all(feature = "live", target_os = "linux"))]
mod live;
mod logs;
mod memory_is_bounded;
mod misuse_is_survived;
mod other_layers_are_undisturbed;
mod other_subscribers_work;
#[cfg(all(feature = "otlp", target_os = "linux"))]
mod otlp;
mod queues;
mod random_programs_match_a_model;
#[cfg(all(feature = "nvtx", target_os = "linux"))]
mod ranges_reach_the_tool;
mod real_clock_agrees_with_instant;
mod report_files_keep_up;
mod report_is_readable;
mod reports_are_delivered;
mod shortcuts_change_nothing;
#[cfg(target_os = "linux")]
mod signals_stay_the_programs;
mod snapshots;
mod span_ids_come_round_again;
mod stalls_are_shown;
#[cfg(all(feature = "live", target_os = "linux"))]
mod stores;
#[cfg(feature = "timeline")]
mod timeline;
mod times_add_up;
mod waits_need_no_entry;
