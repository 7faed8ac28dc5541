/* The bytes of activity records. */
#include "state.h"

/* A kind that the double knows nothing of gets the size of a copy. */
size_t record_size(uint32_t kind) {
#ifdef NVIDIA_HEADERS
    const size_t kernel = sizeof(kernel_record), copy = sizeof(copy_record),
                 set = sizeof(set_record), peer = sizeof(peer_copy_record);
#else
    /* Those of 13.5, and those of 12.9, whose version number is 28. */
    const bool is_new = version >= 130000;
    const size_t kernel = is_new ? 248 : 208, copy = is_new ? 112 : 96, set = is_new ? 104 : 88,
                 peer = is_new ? 112 : 96;
#endif
    switch (kind) {
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: return kernel;
    case CUPTI_ACTIVITY_KIND_MEMSET: return set;
    case CUPTI_ACTIVITY_KIND_MEMCPY2: return peer;
    default: return copy;
    }
}

#define WRITE_SHARED_FIELDS(type)           \
    type *fields = (type *)record;          \
    fields->kind = work->kind;              \
    fields->start = work->start;            \
    fields->end = work->end;                \
    fields->deviceId = work->device;        \
    fields->contextId = work->device + 1;   \
    fields->streamId = work->stream;        \
    fields->correlationId = work->id;       \
    fields->graphNodeId = work->node;       \
    fields->graphId = work->node >> 32

#define WRITE_COPY(type)                \
    WRITE_SHARED_FIELDS(type);          \
    fields->bytes = work->bytes;        \
    fields->copyKind = work->copy_kind; \
    fields->srcKind = work->from;       \
    fields->dstKind = work->to

void write_record(uint8_t *record, const struct work *work) {
    /* A client that reads at a wrong offset gets nonsense, and not a likely zero. */
    memset(record, 0xA5, record_size(work->kind));
    if (work->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
        WRITE_SHARED_FIELDS(kernel_record);
        fields->name = work->name;
    } else if (work->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
        WRITE_SHARED_FIELDS(set_record);
        fields->bytes = work->bytes;
    } else if (work->kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
        WRITE_COPY(peer_copy_record);
    } else {
        WRITE_COPY(copy_record);
    }
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t used, CUpti_Activity **record) {
    ENTER();
    ASK_THE_REAL_LIBRARY(cuptiActivityGetNextRecord, buffer, used, record);
    REQUIRE(buffer && record);
    uint8_t *next = (uint8_t *)*record;
    REQUIRE(!next || (next >= buffer && next < buffer + used));
    next = next ? next + record_size((*record)->kind) : buffer;
    if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    if (((CUpti_Activity *)next)->kind == CUPTI_ACTIVITY_KIND_INVALID) return CUPTI_ERROR_INVALID_KIND;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}
