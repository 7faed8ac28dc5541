/* The client's buffers: asked for, filled with records, and handed back. */
#include "state.h"

#define BIT(kind) (UINT64_C(1) << (kind))
#define OUR_KINDS                                                                    \
    (BIT(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) | BIT(CUPTI_ACTIVITY_KIND_MEMCPY) | \
     BIT(CUPTI_ACTIVITY_KIND_MEMSET) | BIT(CUPTI_ACTIVITY_KIND_MEMCPY2))

struct buffer {
    uint8_t *bytes;
    size_t size, used;
    /* The thread that asked for it. */
    pthread_t thread;
    struct buffer *next;
};

/* A record whose work has not ended. It has no times yet, and keeps its buffer from a plain flush. */
struct running {
    struct buffer *buffer;
    uint8_t *record;
    struct work work;
    struct running *next;
};

static _Atomic CUpti_BuffersCallbackRequestFunc request;
static _Atomic CUpti_BuffersCallbackCompleteFunc complete;
static _Atomic uint64_t kinds, dropped, forced_flushes;
static atomic_bool may_force, is_shared_by_choice;
/* The newest comes first, and is the one being filled. So they go back in the wrong order. */
static struct buffer *buffers;
static struct running *running;
/* Held while buffers go back, so that a flush ends only when those before it have been read. */
static pthread_mutex_t delivery = PTHREAD_MUTEX_INITIALIZER;

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc on_request,
                                           CUpti_BuffersCallbackCompleteFunc on_complete) {
    ENTER();
    REQUIRE(on_request && on_complete);
    request = on_request;
    complete = on_complete;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *size, void *value) {
    ENTER();
    REQUIRE(attribute == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER && size && *size == 1 && value);
    if (request) breach("the kind of buffers was chosen after their callbacks");
    is_shared_by_choice = !*(uint8_t *)value;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    ENTER();
    if (kind == CUPTI_ACTIVITY_KIND_KERNEL) breach("this kind of record serialises kernels");
    REQUIRE(request && kind < 64 && (BIT(kind) & OUR_KINDS));
    kinds |= BIT(kind);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    ENTER();
    REQUIRE(kind < 64);
    kinds &= ~BIT(kind);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    ENTER();
    REQUIRE(count && !context && !stream);
    *count = atomic_exchange(&dropped, 0);
    return CUPTI_SUCCESS;
}

static bool has_running_work(const struct buffer *buffer) {
    for (struct running *each = running; each; each = each->next)
        if (each->buffer == buffer) return true;
    return false;
}

static void forget_running_work(void) {
    for (struct running *each; (each = running); free(each)) running = each->next;
}

static struct buffer *take_ready_buffers(bool is_forced) {
    LOCK();
    if (is_forced) forget_running_work();
    struct buffer *ready = NULL, **end = &ready;
    for (struct buffer **link = &buffers, *buffer; (buffer = *link);) {
        if (has_running_work(buffer)) {
            link = &buffer->next;
        } else {
            *link = buffer->next;
            *end = buffer;
            end = &buffer->next;
        }
    }
    *end = NULL;
    return ready;
}

static void deliver(bool is_forced) {
    pthread_mutex_lock(&delivery);
    for (struct buffer *ready = take_ready_buffers(is_forced), *each; (each = ready); free(each)) {
        ready = each->next;
        CALL_BACK(complete(NULL, 0, each->bytes, each->size, each->used));
    }
    pthread_mutex_unlock(&delivery);
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    ENTER();
    REQUIRE(complete && !callback_depth && flag <= CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    if (flag && !may_force) breach("a forced flush loses the times of running work");
    forced_flushes += flag;
    deliver(flag);
    return CUPTI_SUCCESS;
}

static bool add_buffer(void) {
    struct buffer asked = {.thread = pthread_self()};
    size_t most_records = 0;
    CALL_BACK(request(&asked.bytes, &asked.size, &most_records));
    if (!asked.bytes || asked.size < 1024 || (uintptr_t)asked.bytes % 8) {
        breach("a buffer was declined, or is too small or not aligned");
        return false;
    }
    LOCK();
    for (struct buffer *each = buffers; each; each = each->next)
        if (each->bytes == asked.bytes) breach("a buffer was given twice");
    asked.next = buffers;
    buffers = memcpy(malloc(sizeof asked), &asked, sizeof asked);
    return true;
}

/* From CUDA 13 on, each thread fills a buffer of its own by default. */
static struct buffer *buffer_to_fill(void) {
    const bool is_shared = version < 130000 || is_shared_by_choice;
    struct buffer *buffer = buffers;
    while (buffer && !is_shared && !pthread_equal(buffer->thread, pthread_self())) buffer = buffer->next;
    return buffer;
}

static bool append(const struct work *work, bool is_running) {
    LOCK();
    size_t size = record_size(work->kind);
    struct buffer *buffer = buffer_to_fill();
    if (!buffer || buffer->size - buffer->used < size) return false;
    uint8_t *record = buffer->bytes + buffer->used;
    buffer->used += size;
    struct work written = *work;
    if (is_running) {
        struct running entry = {buffer, record, *work, running};
        running = memcpy(malloc(sizeof entry), &entry, sizeof entry);
        written.start = written.end = 0;
    }
    write_record(record, &written);
    return true;
}

/* Writes a record, unless its kind is off. A full buffer goes back at once, on this thread. */
void test_record(const struct work *work, bool is_running) {
    /* Any other kind stands for a record that another library in the process asked for. */
    bool is_ours = work->kind < 64 && (BIT(work->kind) & OUR_KINDS);
    if (!(kinds & (is_ours ? BIT(work->kind) : OUR_KINDS))) return;
    while (!append(work, is_running)) {
        deliver(false);
        if (!add_buffer()) return;
    }
}

void test_end_running_work(void) {
    LOCK();
    for (struct running *each = running; each; each = each->next) write_record(each->record, &each->work);
    forget_running_work();
}

void test_drop_records(uint64_t count) { dropped += count; }
/* Hands over an empty buffer that the client never gave, as happens when it replaces another client. */
void test_hand_over(uint8_t *bytes, size_t size) { CALL_BACK(complete(NULL, 0, bytes, size, 0)); }
void test_allow_forced_flush(void) { may_force = true; }
uint64_t test_forced_flushes(void) { return forced_flushes; }
uint64_t test_kinds_on(void) { return kinds; }
