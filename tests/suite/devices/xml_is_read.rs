use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use serde_json::{Value, json};
use tracing_gpu::devices::Inventory;

use super::*;

const MIB: u64 = 1 << 20;

fn read(xml: &str) -> Inventory {
    Inventory::from_xml(xml.as_bytes()).unwrap()
}

fn refusal(input: impl Read) -> String {
    let error = Inventory::from_xml(input).unwrap_err();
    assert!(error.is_devices());
    error.to_string()
}

/// The readings of one GPU that are not null.
pub fn known(inventory: &Inventory, gpu: usize) -> Value {
    let mut gpu = serde_json::from_str::<Value>(&inventory.to_json()).unwrap()["gpus"][gpu].take();
    gpu.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    gpu
}

#[test]
fn an_old_driver_gives_its_readings() {
    let inventory = read(OLD);
    assert_eq!(
        (inventory.driver_version.as_deref(), &inventory.cuda_version),
        (Some("418.1"), &None)
    );
    let expected = json!({
        "name": "Old & Hot λ", "uuid": "GPU-aaaaaaaa-0000-0000-0000-000000000001", "minor_number": 3,
        "pci_bus_id": "00000000:3B:00.0", "utilization": 0.97, "memory_busy": 0.125,
        "memory_total_bytes": 1000 * MIB, "memory_used_bytes": 300 * MIB, "memory_free_bytes": 700 * MIB,
        "bar1_total_bytes": 256 * MIB, "bar1_used_bytes": 2 * MIB, "bar1_free_bytes": 254 * MIB,
        "temperature_celsius": 83.0, "slowdown_celsius": 93.0, "shutdown_celsius": 96.0,
        "power_watts": 149.25, "power_limit_watts": 150.0,
        "graphics_clock_mhz": 900, "sm_clock_mhz": 901, "memory_clock_mhz": 902,
        "max_sm_clock_mhz": 1901, "max_memory_clock_mhz": 1902, "throttle_reasons": ["power_cap"],
        "ecc_corrected": 4, "ecc_uncorrected": 1, "ecc_corrected_lifetime": 40,
        "processes": [{"pid": 7, "name": "prover", "memory_used_bytes": 298 * MIB}],
    });
    assert_eq!(known(&inventory, 0), expected);
}

#[test]
fn a_lost_gpu_does_not_hide_one_under_mig() {
    let inventory = read(NEW);
    let lost = json!({"name": "Lost", "pci_bus_id": "00000000:01:00.0", "error": "GPU is lost"});
    assert_eq!(known(&inventory, 0), lost);
    let expected = json!({
        "name": "Split", "uuid": "GPU-aaaaaaaa-0000-0000-0000-000000000002", "pci_bus_id": "00000000:02:00.0",
        "memory_total_bytes": 800 * MIB, "memory_reserved_bytes": 50 * MIB,
        "memory_used_bytes": 10 * MIB, "memory_free_bytes": 740 * MIB,
        "temperature_celsius": 30.0, "margin_celsius": 55.0,
        "slowdown_margin_celsius": -2.0, "shutdown_margin_celsius": -7.0,
        "power_watts": 71.5, "power_limit_watts": 700.0, "throttle_reasons": ["idle"],
        "ecc_corrected": 3, "ecc_uncorrected": 0, "processes": [],
        "mig_instances": [{
            "index": 0, "uuid": null, "gpu_instance_id": 5, "compute_instance_id": 1, "multiprocessors": 16,
            "memory_total_bytes": 100 * MIB, "memory_used_bytes": 10 * MIB, "memory_free_bytes": 90 * MIB,
        }],
    });
    assert_eq!(known(&inventory, 1), expected);
}

#[test]
fn without_privileges_the_table_sums_the_memory_of_the_mig_instances() {
    let refused = "Insufficient Permissions";
    let second = "<mig_device><fb_memory_usage><total>200 MiB</total><used>5 MiB</used>\
                  </fb_memory_usage></mig_device></mig_devices>";
    let xml = (NEW
        .replace("800 MiB", refused)
        .replace("</reserved><used>10 MiB", "</reserved><used>N/A"))
    .replace("    </mig_devices>", second);
    let table = read(&xml).to_string();
    assert!(table.contains("15.0 MiB / 300 MiB"), "{table}");
    assert!(table.contains("warning: GPU 1: the memory is only that of the MIG"), "{table}");
}

#[test]
fn versions_are_read_from_the_tags_of_driver_610() {
    let new = "<kmd_version>610.47</kmd_version><cuda_umd_version>13.3</cuda_umd_version>";
    let old = "<driver_version>610.47</driver_version><cuda_version>13.3</cuda_version>";
    let deprecated = old.replace("</", " [Deprecated]</");
    let empty = new.replace("610.47", "N/A").replace("13.3", "N/A");
    for tags in [new.to_owned(), deprecated + new, empty + old] {
        let inventory = read(&format!("<nvidia_smi_log>{tags}</nvidia_smi_log>"));
        assert_eq!(inventory.to_string(), "driver 610.47, CUDA 13.3, 0 GPUs\n");
    }
}

#[test]
fn the_board_limit_and_reliability_are_named() {
    for (tag, name) in [("board_limit", "board limit"), ("reliability", "reliability")] {
        let inventory = read(&NEW.replace("gpu_idle", tag));
        assert_eq!(known(&inventory, 1)["throttle_reasons"], json!([tag]));
        let reason = inventory.gpus[1].throttle_reasons.as_ref().unwrap()[0];
        assert_eq!((&*reason.to_string(), reason.is_slowdown()), (name, false));
    }
}

#[test]
fn the_table_is_short_and_warns() {
    let expected = "\
driver 418.1, CUDA unknown, 1 GPU

GPU            busy              memory   temp          power  processes                                      UUID
0 Old & Hot λ   97%  300 MiB / 0.98 GiB  83 °C  149 W / 150 W          1  GPU-aaaaaaaa-0000-0000-0000-000000000001

warning: GPU 0: throttled: power cap
warning: GPU 0: uncorrected ECC errors: 1
";
    assert_eq!(read(OLD).to_string(), expected);
    assert!(read(NEW).to_string().ends_with("\n\nwarning: GPU 0: GPU is lost\n"));
    let escape = read(&OLD.replace("Old", "&#27;[2J")).to_string();
    assert!(escape.contains(r"\u{1b}[2J") && !escape.contains('\x1b'));
}

#[test]
fn files_read_as_people_save_them() {
    let windows = format!("\u{feff}{}", OLD.replace('\n', "\r\n"));
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    let with_prompt = format!("$ nvidia-smi -q -x\n{OLD}$ ").into_bytes();
    for bytes in
        [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), windows.clone().into(), with_prompt]
    {
        assert_eq!(Inventory::from_xml(&bytes[..]).unwrap(), read(OLD));
    }
}

#[test]
fn a_file_in_another_encoding_is_refused() {
    let windows_1252 = b"<nvidia_smi_log><gpu><uuid>caf\xe9</uuid></gpu></nvidia_smi_log>";
    let expected = "it is not valid UTF-8: it is damaged, or is in another encoding, \
                    such as Windows-1252; save it as UTF-8";
    assert_eq!(refusal(&windows_1252[..]), expected);
    assert!(refusal(&b"\xff\xfe<\0a"[..]).starts_with("it is not valid UTF-16LE"));
}

#[test]
fn absurd_values_are_unknown() {
    let xml = (OLD.replace("1000 MiB", "18446744073709551615 MiB").replace("300 MiB", "3 GB"))
        .replace("83 C", "NaN C")
        .replace("97 %", "-97 %");
    let gpu = &read(&xml).gpus[0];
    assert_eq!((gpu.memory_total_bytes, gpu.memory_used_bytes), (None, None));
    assert_eq!((gpu.temperature_celsius, gpu.utilization), (None, None));
}

#[test]
fn bad_input_is_named() {
    let entity =
        r#"<!DOCTYPE x [<!ENTITY a "aaaa">]><nvidia_smi_log><gpu>&a;</gpu></nvidia_smi_log>"#;
    let cases = [
        (" \n".to_owned(), "it is empty"),
        ("\n==============NVSMI LOG==============\n".to_owned(), "plain text, not XML"),
        ("| NVIDIA-SMI 550.54 |\n| 0  N/A  <unknown> & more |".to_owned(), "plain text, not XML"),
        ("<html></html>".to_owned(), "its root is \"html\""),
        ("<nvidia_smi_log>\n<a></b>".to_owned(), "line 2: the XML is malformed"),
        (format!("<nvidia_smi_log>{}", "<a>".repeat(100_000)), "nested more than 32 deep"),
        (format!("<nvidia_smi_log>{}", "<a/>".repeat(1_000_000)), "more than 1000000 elements"),
        (format!("<nvidia_smi_log>{}</nvidia_smi_log>", "<gpu/>".repeat(1025)), "over 1024 GPUs"),
        (entity.to_owned(), "uses the entity \"a\""),
        (OLD.repeat(2), "a second reading begins"),
    ];
    for (input, cause) in cases {
        let error = refusal(input.as_bytes());
        assert!(error.contains(cause), "{error}");
    }
    assert!(refusal(std::io::repeat(b' ')).contains("limit of 16 MiB"));
    let missing = Inventory::from_xml_file("no/such.xml").unwrap_err().to_string();
    assert!(missing.starts_with("no/such.xml: No such file"), "{missing}");
}

#[test]
fn a_file_cut_anywhere_says_so() {
    for len in 1..OLD.trim_end().len() {
        let error = refusal(&OLD.as_bytes()[..len]);
        assert!(error.contains("cut short"), "at {len}: {error}");
    }
}

/// Runs `body` with no NVML, and with this shell script as `nvidia-smi`.
fn with_program(script: &str, body: impl FnOnce()) {
    let install = |folder: &Path| {
        hide_nvml(folder);
        // Copied by another process: one that we fork meanwhile would keep the file busy.
        let (text, program) = (folder.join("text"), folder.join("nvidia-smi"));
        std::fs::write(&text, format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")).unwrap();
        assert!(
            std::process::Command::new("cp").args([&text, &program]).status().unwrap().success()
        );
        std::fs::set_permissions(program, PermissionsExt::from_mode(0o755)).unwrap();
    };
    with_libraries(install, &[], body);
}

#[test]
fn the_program_serves_without_nvml_even_if_it_fails_on_a_lost_gpu() {
    let script = format!("[ \"$*\" = '-q -x' ] && cat <<'END'\n{NEW}END\nexit 15");
    with_program(&script, || assert_eq!(Inventory::read().unwrap(), read(NEW)));
}

#[test]
fn a_process_name_in_another_encoding_does_not_spoil_the_programs_output() {
    let script = format!("sed \"s/prover/$(printf 'caf\\351')/\" <<'END'\n{OLD}END");
    with_program(&script, || {
        assert_eq!(Inventory::read().unwrap(), read(&OLD.replace("prover", "caf\u{fffd}")));
    });
}

#[test]
fn a_program_that_fails_is_quoted() {
    with_program("echo 'NVIDIA-SMI has failed'; exit 9", || {
        let error = Inventory::read().unwrap_err().to_string();
        assert!(
            error.ends_with("failed (exit status: 9) and said \"NVIDIA-SMI has failed\""),
            "{error}"
        );
    });
}

#[test]
fn a_program_that_hangs_is_ended() {
    with_program("exec sleep 600", || {
        let error = Inventory::from_nvidia_smi(Duration::from_millis(50)).unwrap_err();
        assert_eq!(error.to_string(), "nvidia-smi: it did not end in 50ms");
    });
}

#[test]
fn with_neither_source_the_error_says_what_was_tried() {
    with_libraries(hide_nvml, &[], || {
        let error = Inventory::read().unwrap_err().to_string();
        assert!(
            error.contains("NVML: cannot load it") && error.contains("libnvidia-ml.so.1"),
            "{error}"
        );
        assert!(error.contains("nvidia-smi: cannot run it"), "{error}");
    });
}
