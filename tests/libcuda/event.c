/* Events. Only cuEventCreate needs a current context here: the reference ties creation to it, and
 * states no such need for the calls that take an event. */
#include "state.h"

/* An event that was never recorded stands for no work, so its stamp of 0 makes it complete. */
static bool complete(const struct event *event) { return test_now() >= event->stamp; }

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    ENTER(cuEventCreate);
    unsigned known = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;
    bool timed = !(flags & CU_EVENT_DISABLE_TIMING);
    REQUIRE(handle && !(flags & ~known) && !(timed && (flags & CU_EVENT_INTERPROCESS)));
    struct owner owner;
    TRY(current_owner(&owner));
    TRY(capture_check_unsafe_call());
    struct event *event = zeroed(sizeof *event);
    event->owner = owner;
    event->timed = timed;
    *handle = handle_new(EVENT, event);
    return CUDA_SUCCESS;
}

/* Destroying an incomplete event is allowed, and does not wait. */
CUresult cuEventDestroy_v2(CUevent handle) {
    ENTER(cuEventDestroy);
    struct event *event;
    TRY(handle_find(EVENT, handle, &event));
    TRY(capture_check_unsafe_call());
    handle_free(EVENT, handle);
    return CUDA_SUCCESS;
}

/* A record replaces the one before it, complete or not. */
CUresult cuEventRecord(CUevent event_handle, CUstream stream_handle) {
    spend_record_cost();
    ENTER(cuEventRecord);
    struct event *event;
    struct stream *stream;
    TRY(handle_find(EVENT, event_handle, &event));
    TRY(stream_find(stream_handle, &stream));
    if (event->owner.context != stream->owner.context) {
        breach("the event and the stream belong to different contexts");
        return CUDA_ERROR_INVALID_HANDLE;
    }
    TRY(stream_check_usable(stream));
    if (stream->capture) {
        capture_record(stream, event);
    } else {
        event->state = RECORDED;
        event->stamp = stream_enqueue(stream, 0, 0);
    }
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent handle) {
    ENTER(cuEventQuery);
    spend_query_latency();
    struct event *event;
    TRY(handle_find(EVENT, handle, &event));
    TRY(capture_check_event(event));
    TRY(capture_check_unsafe_call());
    return complete(event) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent handle) {
    ENTER(cuEventSynchronize);
    struct event *event;
    TRY(handle_find(EVENT, handle, &event));
    TRY(capture_check_event(event));
    TRY(capture_check_unsafe_call());
    return wait_until(event->owner.context, event->stamp);
}

/* The two versions differ only in that _v2 need not report errors of pending work. */
static CUresult elapsed(float *ms, CUevent start_handle, CUevent end_handle) {
    ENTER(cuEventElapsedTime);
    REQUIRE(ms);
    struct event *start, *end;
    TRY(handle_find(EVENT, start_handle, &start));
    TRY(handle_find(EVENT, end_handle, &end));
    if (start->owner.context != end->owner.context) {
        breach("the events belong to different contexts");
        return CUDA_ERROR_INVALID_HANDLE;
    }
    TRY(capture_check_event(start));
    TRY(capture_check_event(end));
    TRY(capture_check_unsafe_call());
    if (!start->timed || !end->timed || start->state == UNRECORDED || end->state == UNRECORDED)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!complete(start) || !complete(end)) return CUDA_ERROR_NOT_READY;
    *ms = device_ms(start->stamp, end->stamp);
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
    return elapsed(ms, start, end);
}

#ifndef NO_ELAPSED_V2
CUresult cuEventElapsedTime_v2(float *ms, CUevent start, CUevent end) {
    return elapsed(ms, start, end);
}
#endif
