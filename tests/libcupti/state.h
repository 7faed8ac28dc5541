/* What the double's files share. One mutex guards their state. As in the real library, a launch
 * does not take it, and it is never held while a client's callback runs. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

#pragma GCC visibility push(hidden)

#define CONTEXT ((CUcontext)0xC0)

/* calls.c */

extern _Atomic uint32_t version;
/* How many of the client's callbacks this thread is inside. */
extern __thread int callback_depth;

int lock(void);
void unlock(int *guard);
/* Holds the mutex until the enclosing block is left. */
#define LOCK() int guard __attribute__((cleanup(unlock), unused)) = lock()

void breach(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Ends the process, for a mistake in a test. */
_Noreturn void misuse(const char *what, const char *detail);
CUptiResult begin_call(const char *name);
/* Opens every CUPTI function. */
#define ENTER()                                   \
    do {                                          \
        CUptiResult error = begin_call(__func__); \
        if (error) return error;                  \
    } while (0)
#define REQUIRE(condition)                                     \
    do {                                                       \
        if (!(condition)) {                                    \
            breach("%s: %s is false", __func__, #condition);   \
            return CUPTI_ERROR_INVALID_PARAMETER;              \
        }                                                      \
    } while (0)

uint64_t begin_callback(void);
void end_callback(uint64_t driver_calls_before);
/* Runs one of the client's callbacks, which must not call the driver. */
#define CALL_BACK(call)                           \
    do {                                          \
        uint64_t driver_calls = begin_callback(); \
        call;                                     \
        end_callback(driver_calls);               \
    } while (0)

/* With REAL_LIBRARY defined as its path, NVIDIA's library answers the calls that it can answer
 * with no GPU. */
#ifdef REAL_LIBRARY
void *real_function(const char *name);
#define ASK_THE_REAL_LIBRARY(function, ...) \
    return ((__typeof__(&function))real_function(#function))(__VA_ARGS__)
#else
#define ASK_THE_REAL_LIBRARY(...)
#endif

/* records.c */

/* A piece of GPU work, as a test describes it. `controls.rs` has the same type. */
struct work {
    uint64_t start, end, bytes, node;
    const char *name;
    uint32_t kind, id, device, stream;
    uint8_t copy_kind, from, to;
};

size_t record_size(uint32_t kind);
void write_record(uint8_t *record, const struct work *work);

#pragma GCC visibility pop
