use serde_json::json;
use tracing_gpu::devices::Inventory;

use super::xml_is_read::known;
use super::*;

const GIB: u64 = 1 << 30;

#[test]
fn every_reading_is_in_its_unit() {
    with_nvml(|| {
        assert_eq!(test_nvml_users(), 0);
        let inventory = Inventory::read().unwrap();
        assert_eq!(test_nvml_users(), 0);
        assert_eq!(inventory.driver_version.as_deref(), Some("580.65.06"));
        assert_eq!(inventory.cuda_version.as_deref(), Some("12.8"));
        let expected = json!({
            "name": "Test GPU", "uuid": "GPU-10111213-1415-1617-1819-1a1b1c1d1e1f", "minor_number": 2,
            "pci_bus_id": "00000000:0B:00.0", "utilization": 0.1, "memory_busy": 0.05,
            "memory_total_bytes": 16 * GIB, "memory_used_bytes": GIB,
            "memory_free_bytes": 29 * GIB / 2, "memory_reserved_bytes": GIB / 2,
            "bar1_total_bytes": 256, "bar1_used_bytes": 6, "bar1_free_bytes": 250,
            "temperature_celsius": 40.0, "max_operating_celsius": 85.0,
            "slowdown_celsius": 89.0, "shutdown_celsius": 92.0,
            "power_watts": 100.5, "power_limit_watts": 400.0, "energy_joules": 5000.0,
            "graphics_clock_mhz": 1000, "sm_clock_mhz": 1001, "memory_clock_mhz": 1002,
            "max_sm_clock_mhz": 2001, "max_memory_clock_mhz": 2002, "throttle_reasons": ["idle"],
            "ecc_corrected": 2, "ecc_uncorrected": 0, "ecc_corrected_lifetime": 12, "ecc_uncorrected_lifetime": 10,
            "processes": [
                {"pid": 41, "name": "/opt/serve", "memory_used_bytes": GIB},
                {"pid": 42, "name": null, "memory_used_bytes": null},
            ],
        });
        assert_eq!(known(&inventory, 0), expected);
    });
}

#[test]
fn a_newer_card_gives_its_margin_and_its_newer_throttle_reasons() {
    with_nvml(|| {
        assert_eq!(Inventory::from_nvml().unwrap().gpus[1].margin_celsius, Some(15.0));
        // NVIDIA has given the last of these bits no meaning yet.
        for (bits, names) in [
            (0x200, json!(["board_limit"])),
            (0x404 | 1 << 40, json!(["power_cap", "reliability"])),
        ] {
            test_nvml_set(1, 100, GIB, 1000, 87, bits);
            let gpu = known(&Inventory::from_nvml().unwrap(), 1);
            assert_eq!((&gpu["throttle_reasons"], &gpu["margin_celsius"]), (&names, &json!(-2.0)));
        }
    });
}

#[test]
fn a_gpu_under_mig_has_instances_and_no_utilization() {
    with_nvml(|| {
        let gpus = Inventory::from_nvml().unwrap().gpus;
        assert_eq!(gpus[1].mig_instances, Some(Vec::new()));
        assert_eq!(
            (gpus[2].utilization, gpus[2].power_watts, &gpus[2].error),
            (None, Some(50.0), &None)
        );
        let [instance] = gpus[2].mig_instances.as_deref().unwrap() else { panic!() };
        assert_eq!((instance.index, instance.multiprocessors), (Some(3), Some(14)));
        assert_eq!(instance.memory_total_bytes, Some(4 * GIB));
    });
}

#[test]
fn without_privileges_the_table_has_the_memory_of_the_mig_instance() {
    without_privileges(|| {
        let inventory = Inventory::from_nvml().unwrap();
        let gpu = &inventory.gpus[2];
        let [instance, twin] = gpu.mig_instances.as_deref().unwrap() else { panic!("{gpu:?}") };
        assert_eq!([instance.gpu_instance_id, twin.gpu_instance_id], [Some(5); 2]);
        assert_eq!((gpu.memory_used_bytes, instance.memory_used_bytes), (None, Some(GIB)));
        let table = inventory.to_string();
        assert!(table.contains("1.00 GiB / 4.00 GiB"), "{table}");
        assert!(table.contains("warning: GPU 2: the memory is only that of the MIG"), "{table}");
    });
}

#[test]
fn no_permission_loses_one_reading() {
    with_nvml(|| {
        let mut expected = Inventory::from_nvml().unwrap();
        expected.gpus[0].processes = None;
        fail(0, c"RunningProcesses", NO_PERMISSION);
        assert_eq!(Inventory::from_nvml().unwrap(), expected);
    });
}

#[test]
fn a_lost_gpu_does_not_hide_the_others() {
    with_nvml(|| {
        let healthy = Inventory::from_nvml().unwrap().gpus;
        // Before it gives a handle, and after.
        for part in [c"nvmlDevice", c"nvmlDeviceGetT"] {
            fail(0, part, GPU_IS_LOST);
            let gpus = Inventory::from_nvml().unwrap().gpus;
            assert_eq!(
                (gpus[0].error.as_deref(), gpus[0].temperature_celsius),
                (Some("GPU is lost"), None)
            );
            assert_eq!(gpus[1..], healthy[1..]);
        }
    });
}

#[test]
fn a_missing_symbol_loses_one_reading() {
    with_libraries(
        |folder| build_nvml(&["-DMISSING_SYMBOLS"], folder),
        &[],
        || {
            assert_eq!(Inventory::from_nvml().unwrap().gpus[1].margin_celsius, None);
            let gpu = &Inventory::from_nvml().unwrap().gpus[0];
            assert_eq!((gpu.energy_joules, gpu.power_watts), (None, Some(100.5)));
        },
    );
}

#[test]
fn a_driver_that_is_not_loaded_is_named() {
    with_nvml(|| {
        fail(SYSTEM, c"nvmlInit", DRIVER_NOT_LOADED);
        let error = Inventory::from_nvml().unwrap_err().to_string();
        assert_eq!(error, "NVML: it does not start: NVIDIA driver is not loaded");
    });
}
