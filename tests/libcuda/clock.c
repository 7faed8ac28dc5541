/* Time, virtual or real, and waiting for it. */
#include <errno.h>
#include <stdatomic.h>
#include <time.h>

#include "state.h"

#define SECOND UINT64_C(1000000000)

/* Written under the mutex, so that time stands still within a call, but read without it. */
static _Atomic uint64_t virtual_now = SECOND;
static atomic_bool real_time, forbid_waits;
static _Atomic uint64_t query_latency;
static _Atomic int64_t drift_ppm;

__attribute__((constructor)) static void read_environment(void) {
    const char *value = getenv("TEST_LIBCUDA_REAL_TIME");
    real_time = value && strcmp(value, "1") == 0;
}

/* Stops short of NEVER, so that endless work stays unfinished. */
static void advance_to(uint64_t time) {
    virtual_now = max_u64(virtual_now, time == NEVER ? NEVER - 1 : time);
}

static void sleep_until(uint64_t time) {
    struct timespec end = {.tv_sec = time / SECOND, .tv_nsec = time % SECOND};
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) continue;
}

bool waits_forbidden(void) { return forbid_waits && !real_time; }

CUresult wait_until(struct context *context, uint64_t time) {
    /* A real driver would hang here. A failed test says more than a hung one. */
    if (time == NEVER) {
        breach("a wait for work that never ends");
        return CUDA_ERROR_LAUNCH_TIMEOUT;
    }
    if (real_time) {
        unlock(NULL);
        sleep_until(time);
        lock();
    } else {
        advance_to(time);
    }
    pool_trim(device_of(context));
    return CUDA_SUCCESS;
}

void spend_query_latency(void) {
    if (!real_time) advance_to(saturating_add(virtual_now, query_latency));
}

/* In real time this spins, as a driver at work keeps its core. */
void spend_record_cost(void) {
    if (!self.record_cost) return;
    if (!real_time) {
        test_advance(self.record_cost);
        return;
    }
    uint64_t end = saturating_add(test_now(), self.record_cost);
    while (test_now() < end) continue;
}

/* Rounds once, at the end, so that the only error is that of the API's f32. */
float device_ms(uint64_t from, uint64_t to) {
    double ns = to >= from ? (double)(to - from) : -(double)(from - to);
    return (float)(ns * (1.0 + (double)drift_ppm / 1e6) / 1e6);
}

uint64_t test_now(void) {
    if (!real_time) return virtual_now;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

void test_advance(uint64_t ns) {
    if (real_time) {
        sleep_until(saturating_add(test_now(), ns));
        return;
    }
    LOCK();
    advance_to(saturating_add(virtual_now, ns));
}

void test_use_real_time(void) { real_time = true; }
void test_forbid_waits(int on) { forbid_waits = on; }
void test_set_drift_ppm(int64_t ppm) { drift_ppm = ppm; }
void test_set_record_cost(uint64_t ns) { self.record_cost = ns; }
void test_set_query_latency(uint64_t ns) { query_latency = ns; }
