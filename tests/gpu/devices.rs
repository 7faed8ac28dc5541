//! NVML, `nvidia-smi` and CUDA, each checked against the others.

use std::time::Duration;

use tracing_gpu::devices::{Gpu, Inventory};

use crate::Fallible;
use crate::rig::Rig;

pub fn nvml_and_nvidia_smi_agree(_: &Rig) -> Fallible {
    let nvml = Inventory::from_nvml()?;
    let smi = Inventory::from_nvidia_smi(Duration::from_secs(40))?;
    print!("{nvml}");
    assert_eq!(
        (&nvml.driver_version, &nvml.cuda_version),
        (&smi.driver_version, &smi.cuda_version)
    );
    assert!(!nvml.gpus.is_empty() && nvml.gpus.len() == smi.gpus.len());
    for a in &nvml.gpus {
        let b = smi.gpus.iter().find(|b| b.uuid == a.uuid).ok_or("nvidia-smi lacks a UUID")?;
        let fixed = |gpu: &Gpu| {
            let instances = gpu.mig_instances.as_ref().map(Vec::len);
            let clocks = (gpu.max_sm_clock_mhz, gpu.max_memory_clock_mhz);
            (gpu.name.clone(), gpu.pci_bus_id.clone(), gpu.minor_number, clocks, instances)
        };
        assert_eq!(fixed(a), fixed(b));
        // The two are read a moment apart, and `nvidia-smi` rounds to MiB.
        let near = |what: &str, read: fn(&Gpu) -> Option<f64>, slack: f64| {
            let agree = match (read(a), read(b)) {
                (Some(a), Some(b)) => (a - b).abs() <= slack,
                (a, b) => a == b,
            };
            assert!(agree, "{what}: NVML gives {:?}, and nvidia-smi {:?}", read(a), read(b));
        };
        let mib = f64::from(1 << 20);
        near("total memory", |gpu| Some(gpu.memory_total_bytes? as f64), mib);
        near("used memory", |gpu| Some(gpu.memory_used_bytes? as f64), 256.0 * mib);
        near("BAR1", |gpu| Some(gpu.bar1_total_bytes? as f64), mib);
        near("temperature", |gpu| gpu.temperature_celsius, 10.0);
        // An older driver gives the margin only through `nvidia-smi`.
        if a.margin_celsius.is_some() {
            near("thermal margin", |gpu| gpu.margin_celsius, 10.0);
        }
        near("power limit", |gpu| gpu.power_limit_watts, 0.01);
        near("power", |gpu| gpu.power_watts, a.power_limit_watts.unwrap_or(100.0) / 3.0);
    }
    Ok(())
}

pub fn the_attached_device_is_sampled_while_it_works(rig: &Rig) -> Fallible {
    let builder = tracing_gpu::builder().sample_devices(true);
    let (_layer, profiler) = builder.device_interval(Duration::from_millis(100)).build()?;
    profiler.attach(&rig.stream)?;
    for _ in 0..300 {
        rig.spin(Duration::from_millis(10))?;
        rig.stream.synchronize()?;
    }
    let snapshot = profiler.finish()?;
    let [device] = snapshot.devices() else {
        return Err(format!("not one device:\n{snapshot}").into());
    };
    println!("  {device:?}");
    assert_eq!((device.cuda_device, &snapshot.health().device_error), (Some(0), &None));
    // A GPU under MIG gives no utilization.
    assert!(device.samples > 5 && device.utilization.peak().is_none_or(|peak| peak > 0.5));
    Ok(())
}
