/* A stand-in for libnvidia-ml.so.1, with three GPUs. The first two are those of tests/libcuda in
 * the opposite order, and the third is split by MIG.
 *
 * With -DJETSON, a UUID has no prefix and there are no PCI ids. With -DUNPRIVILEGED, the GPU under
 * MIG refuses to tell its memory, shows two instances that share theirs, and hides a third. */
#include "nvml.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { GPUS = 3, MIG_PARENT = 2, HANG = -1 };
#define GIB (1ull << 30)

typedef struct {
    const char *uuid;
    unsigned bus;
    _Atomic u64 busy, used, milliwatts, celsius, millijoules, throttle, ecc_errors, reads;
} Device;

static Device devices[] = {
    {"GPU-10111213-1415-1617-1819-1a1b1c1d1e1f", 0xb, 10, 1 * GIB, 100500, 40, 5000000, 1, 2, 0},
    {"GPU-00010203-0405-0607-0809-0a0b0c0d0e0f", 0xa, 90, 8 * GIB, 300000, 70, 7000000, 0, 0, 0},
    {"GPU-20212223-2425-2627-2829-2a2b2c2d2e2f", 0xc, 0, 2 * GIB, 50000, 30, 9000000, 0, 0, 0},
    {"MIG-30313233-3435-3637-3839-3a3b3c3d3e3f", 0xc, 0, 1 * GIB, 0, 0, 0, 0, 0, 0},
};
static Device *const instance = &devices[GPUS];
static _Atomic int users, fault_gpu, fault_code;
static const char *_Atomic fault_in;

/* Makes the functions whose names contain `part` fail for one GPU, or with -1 for those that take
 * none. The code -1 makes them hang until the next call of this. */
void test_nvml_fail(int gpu, const char *part, int code) {
    fault_code = 0;
    fault_gpu = gpu;
    fault_in = part;
    fault_code = code;
}

void test_nvml_set(int gpu, u64 busy, u64 used, u64 milliwatts, u64 celsius, u64 throttle) {
    Device *device = &devices[gpu];
    device->busy = busy;
    device->used = used;
    device->milliwatts = milliwatts;
    device->celsius = celsius;
    device->throttle = throttle;
}

void test_nvml_count(int gpu, u64 millijoules, u64 ecc_errors) {
    devices[gpu].millijoules += millijoules;
    devices[gpu].ecc_errors += ecc_errors;
}

u64 test_nvml_reads(int gpu) { return devices[gpu].reads; }
int test_nvml_users(void) { return users; }

static int fault(int gpu, const char *function) {
    if (!fault_code || gpu != fault_gpu || !strstr(function, fault_in)) return SUCCESS;
    while (fault_code == HANG) usleep(1000);
    return fault_code;
}

#define CHECK(gpu)                       \
    if (!users) return UNINITIALIZED;    \
    int failure = fault(gpu, __func__);  \
    if (failure) return failure
#define GPU (int)(device - devices)

static Status text(char *to, unsigned length, const char *from) {
    return (unsigned)snprintf(to, length, "%s", from) < length ? SUCCESS : INSUFFICIENT_SIZE;
}

Status nvmlInit_v2(void) {
    int failure = fault(-1, __func__);
    if (!failure) users++;
    return failure;
}

Status nvmlSystemGetDriverVersion(char *version, unsigned length) {
    CHECK(-1);
    return text(version, length, "580.65.06");
}

Status nvmlSystemGetProcessName(unsigned pid, char *name, unsigned length) {
    CHECK(-1);
    return pid == 41 ? text(name, length, "/opt/serve") : NOT_FOUND;
}

Status nvmlDeviceGetHandleByIndex_v2(unsigned gpu, Device **device) {
    CHECK((int)gpu);
    if (gpu >= GPUS) return INVALID_ARGUMENT;
    *device = &devices[gpu];
    return SUCCESS;
}

Status nvmlDeviceGetName(Device *device, char *name, unsigned length) {
    CHECK(GPU);
    return text(name, length, "Test GPU");
}

Status nvmlDeviceGetUUID(Device *device, char *uuid, unsigned length) {
    CHECK(GPU);
#ifdef JETSON
    return text(uuid, length, device->uuid + strlen("GPU-"));
#else
    return text(uuid, length, device->uuid);
#endif
}

Status nvmlDeviceGetPciInfo_v3(Device *device, PciInfo *pci) {
    CHECK(GPU);
#ifdef JETSON
    return NOT_SUPPORTED;
#endif
    *pci = (PciInfo){.bus = device->bus};
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", device->bus);
    return SUCCESS;
}

Status nvmlDeviceGetUtilizationRates(Device *device, Utilization *rates) {
    CHECK(GPU);
    device->reads++;
    if (GPU >= MIG_PARENT) return NOT_SUPPORTED;
    *rates = (Utilization){device->busy, 5};
    return SUCCESS;
}

Status nvmlDeviceGetMemoryInfo_v2(Device *device, Memory *memory) {
    CHECK(GPU);
    if (memory->version != (sizeof *memory | 2 << 24)) return ARGUMENT_VERSION_MISMATCH;
#ifdef UNPRIVILEGED
    if (GPU == MIG_PARENT) return NO_PERMISSION;
#endif
    memory->total = device == instance ? 4 * GIB : 16 * GIB;
    memory->reserved = device == instance ? 0 : GIB / 2;
    memory->used = device->used;
    memory->free = memory->total - memory->reserved - memory->used;
    return SUCCESS;
}

/* A function that gives one value, from a device and the arguments before the value. */
#define GIVE(name, type, value, ...)                         \
    Status name(Device *device, ##__VA_ARGS__, type *out) {  \
        CHECK(GPU);                                          \
        *out = value;                                        \
        return SUCCESS;                                      \
    }

GIVE(nvmlDeviceGetMinorNumber, unsigned, GPUS - 1 - GPU)
GIVE(nvmlDeviceGetBAR1MemoryInfo, Bar1Memory, ((Bar1Memory){256, 250, 6}))
GIVE(nvmlDeviceGetTemperature, unsigned, sensor == 0 ? device->celsius : 0, int sensor)
/* Shutdown, slowdown, the memory's highest, and the GPU's highest. */
GIVE(nvmlDeviceGetTemperatureThreshold, unsigned, ((unsigned[]){92, 89, 95, 85})[which], int which)
GIVE(nvmlDeviceGetPowerUsage, unsigned, device->milliwatts)
GIVE(nvmlDeviceGetEnforcedPowerLimit, unsigned, 400000)
/* Graphics, multiprocessors, and memory. */
GIVE(nvmlDeviceGetClockInfo, unsigned, 1000 + clock, int clock)
GIVE(nvmlDeviceGetMaxClockInfo, unsigned, 2000 + clock, int clock)
GIVE(nvmlDeviceGetCurrentClocksThrottleReasons, u64, device->throttle)
GIVE(nvmlDeviceGetTotalEccErrors, u64, (is_uncorrected ? 0 : device->ecc_errors) + 10 * is_aggregate,
     int is_uncorrected, int is_aggregate)
GIVE(nvmlDeviceGetMaxMigDeviceCount, unsigned, 7)
GIVE(nvmlDeviceGetGpuInstanceId, unsigned, 5)
GIVE(nvmlDeviceGetAttributes_v2, Attributes, ((Attributes){.multiprocessors = 14}))

#ifndef MISSING_SYMBOLS
GIVE(nvmlDeviceGetTotalEnergyConsumption, u64, device->millijoules)

/* The first GPU is an older card, which has no margin. */
Status nvmlDeviceGetMarginTemperature(Device *device, MarginTemperature *margin) {
    CHECK(GPU);
    if (margin->version != (sizeof *margin | 1 << 24)) return ARGUMENT_VERSION_MISMATCH;
    if (GPU == 0) return NOT_SUPPORTED;
    margin->celsius = 85 - (int)device->celsius;
    return SUCCESS;
}

Status nvmlShutdown(void) {
    CHECK(-1);
    users--;
    return SUCCESS;
}
#endif

Status nvmlSystemGetCudaDriverVersion_v2(int *version) {
    CHECK(-1);
    *version = 12080;
    return SUCCESS;
}

Status nvmlDeviceGetCount_v2(unsigned *count) {
    CHECK(-1);
    *count = GPUS;
    return SUCCESS;
}

Status nvmlDeviceGetMigMode(Device *device, unsigned *current, unsigned *pending) {
    CHECK(GPU);
    if (GPU == 0) return NOT_SUPPORTED;
    *current = *pending = GPU == MIG_PARENT;
    return SUCCESS;
}

Status nvmlDeviceGetMigDeviceHandleByIndex(Device *device, unsigned place, Device **mig) {
    CHECK(GPU);
#ifdef UNPRIVILEGED
    if (GPU == MIG_PARENT && place == 0) return NO_PERMISSION;
    /* A second compute instance in the same GPU instance reports the same memory. */
    if (place == 4) place = 3;
#endif
    if (GPU != MIG_PARENT || place != 3) return NOT_FOUND;
    *mig = instance;
    return SUCCESS;
}

static Status list(const ProcessInfo *all, unsigned len, unsigned *count, ProcessInfo *out) {
    unsigned room = *count;
    *count = len;
    if (room < len) return INSUFFICIENT_SIZE;
    for (unsigned at = 0; at < len; at++) out[at] = all[at];
    return SUCCESS;
}

static const ProcessInfo processes[] = {{41, GIB, -1, -1}, {42, -1, -1, -1}};

Status nvmlDeviceGetComputeRunningProcesses_v3(Device *device, unsigned *count, ProcessInfo *out) {
    CHECK(GPU);
    return list(processes, GPU == 0, count, out);
}

Status nvmlDeviceGetGraphicsRunningProcesses_v3(Device *device, unsigned *count, ProcessInfo *out) {
    CHECK(GPU);
    return list(processes, GPU == 0 ? 2 : 0, count, out);
}
