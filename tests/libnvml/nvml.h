/* The types and codes of NVML that the test library needs, laid out as NVIDIA's header has them. */
#pragma once

typedef enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NO_PERMISSION = 4,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    ARGUMENT_VERSION_MISMATCH = 25,
} Status;

typedef unsigned long long u64;

typedef struct {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} PciInfo;

typedef struct {
    unsigned gpu, memory;
} Utilization;

typedef struct {
    unsigned version;
    u64 total, reserved, free, used;
} Memory;

typedef struct {
    u64 total, free, used;
} Bar1Memory;

typedef struct {
    unsigned version;
    int celsius;
} MarginTemperature;

typedef struct {
    unsigned pid;
    u64 used_memory;
    unsigned gpu_instance, compute_instance;
} ProcessInfo;

typedef struct {
    unsigned multiprocessors, engines[5], gpu_slices, compute_slices;
    u64 memory_mb;
} Attributes;
