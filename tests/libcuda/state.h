/* The state that the double's files share. One mutex guards all of it but the clock and `self`,
 * and the functions declared here expect it to be held. */
#pragma once

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"

#pragma GCC visibility push(hidden)

#define NEVER UINT64_MAX
enum { DEVICES = 2, MAX_CONTEXT_DEPTH = 64, MAX_CAPTURE_STREAMS = 16 };

static inline uint64_t max_u64(uint64_t a, uint64_t b) { return a > b ? a : b; }
static inline uint64_t saturating_add(uint64_t a, uint64_t b) {
    return a > NEVER - b ? NEVER : a + b;
}

/* A primary context keeps its handle across a reset, so an object also names the life of the
 * context in which it was made. */
struct owner {
    struct context *context;
    uint64_t life;
};

/* For each stream of a capture, how many of its nodes come before some point. This is enough to
 * tell whether every fork was joined. */
struct progress {
    uint32_t nodes[MAX_CAPTURE_STREAMS];
};

/* Durations are known at launch, so a queue reduces to the time at which it will drain. */
struct stream {
    struct owner owner;
    enum { LEGACY, BLOCKING, NON_BLOCKING } type;
    uint64_t tail;
    struct capture *capture;
    int place; /* in capture->streams */
    struct progress progress;
};

struct context {
    uint64_t retained, life;
    struct stream legacy;
    uint64_t blocking_tail; /* when all its blocking streams will have drained */
    uint64_t tail;          /* when all its streams will have */
};

struct event {
    struct owner owner;
    bool timed;
    enum { UNRECORDED, RECORDED, CAPTURED } state;
    uint64_t stamp;      /* if RECORDED */
    uint64_t capture_id; /* if CAPTURED; the capture may have ended since */
    struct progress progress;
};

struct graph {
    struct owner owner;
    size_t nodes;
    uint64_t ns;
};

struct capture {
    uint64_t id;
    uint64_t thread;
    int mode;
    bool invalidated;
    struct graph graph;
    int stream_count;
    struct stream *streams[MAX_CAPTURE_STREAMS]; /* the origin comes first */
    struct capture *next;
};

struct thread {
    uint64_t id;      /* never reused, unlike a pthread_t */
    const char *call; /* the one in progress, to name in a breach */
    uint64_t calls, record_cost;
    int mode;
    int depth;
    struct context *contexts[MAX_CONTEXT_DEPTH];
    struct stream *per_thread_streams[DEVICES];
};

/* calls.c */

#define X(name, suffix, parameters) CALL_##name,
enum call { DRIVER_CALLS(X) CALL_COUNT };
#undef X

extern __thread struct thread self;
extern bool initialized;
int lock(void);
void unlock(int *guard);
CUresult begin_call(enum call call);
void breach(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *zeroed(size_t bytes);

#define TRY(expression)              \
    do {                             \
        CUresult error = expression; \
        if (error) return error;     \
    } while (0)
#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)
/* Holds the mutex until the enclosing block is left. */
#define LOCK() int guard __attribute__((cleanup(unlock), unused)) = lock()
/* Opens every driver call. */
#define ENTER(name) \
    LOCK();         \
    TRY(begin_call(CALL_##name))

/* clock.c */

bool waits_forbidden(void);
CUresult wait_until(struct context *context, uint64_t time); /* may drop the mutex meanwhile */
void spend_query_latency(void);
void spend_record_cost(void); /* the mutex must not be held */
float device_ms(uint64_t from, uint64_t to);

/* handle.c */

/* The low bits of a handle are zero, which leaves room for an offset into an allocation. */
#define OFFSET_BITS 34
enum kind { STREAM = 1, EVENT, GRAPH, GRAPH_EXEC, MODULE, FUNCTION, ALLOCATION, KIND_COUNT };
/* An object must come from malloc and begin with a struct owner. */
void *handle_new(enum kind kind, void *object);
CUresult handle_find(enum kind kind, const void *handle, void *object_out);
void handle_free(enum kind kind, const void *handle);

/* device.c, context.c */

CUresult check_device(CUdevice device);
CUdevice device_of(const struct context *context);
CUresult current_owner(struct owner *owner);

/* stream.c */

CUresult stream_find(CUstream handle, struct stream **stream);
CUresult stream_check_usable(struct stream *stream);
uint64_t stream_enqueue(struct stream *stream, uint64_t not_before, uint64_t ns);
CUresult stream_run(struct stream *stream, uint64_t ns);

/* capture.c */

CUresult capture_invalidate(struct capture *capture, CUresult error, const char *why);
CUresult capture_check_unsafe_call(void);
CUresult capture_check_legacy_use(const struct context *context);
CUresult capture_check_context_wait(const struct context *context);
CUresult capture_check_event(const struct event *event);
void capture_add_node(struct stream *stream, uint64_t ns);
void capture_record(struct stream *stream, struct event *event);
CUresult capture_wait(struct stream *stream, const struct event *event, bool external);
void capture_abandon_all(const struct context *context);

/* memory.c */

void pool_trim(CUdevice device);

#pragma GCC visibility pop
