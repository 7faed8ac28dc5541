/* Each device's primary context, and each thread's stack of current contexts. */
#include "state.h"

static struct context contexts[DEVICES];

CUdevice device_of(const struct context *context) { return context - contexts; }

static struct context *top(void) { return self.depth ? self.contexts[self.depth - 1] : NULL; }

CUresult current_owner(struct owner *owner) {
    struct context *context = top();
    if (!context) return CUDA_ERROR_INVALID_CONTEXT;
    if (!context->retained) {
        breach("the current context was destroyed");
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    }
    *owner = (struct owner){context, context->life};
    return CUDA_SUCCESS;
}

/* A released primary context passes. Releasing does not pop it, so code that restores whatever
 * it found current may well bind one; the error comes when the context is used. */
static CUresult check_handle(CUcontext handle) {
    for (int device = 0; device < DEVICES; device++)
        if (handle == &contexts[device]) return CUDA_SUCCESS;
    breach("unknown context %p", handle);
    return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device) {
    ENTER(cuDevicePrimaryCtxRetain);
    REQUIRE(handle);
    TRY(check_device(device));
    struct context *context = &contexts[device];
    if (context->retained++ == 0)
        context->legacy = (struct stream){.owner = {context, context->life}, .type = LEGACY};
    *handle = context;
    return CUDA_SUCCESS;
}

/* The last release resets the context, which ends everything that was made in it. */
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    ENTER(cuDevicePrimaryCtxRelease);
    TRY(check_device(device));
    struct context *context = &contexts[device];
    if (!context->retained) {
        breach("a release of a context that is already destroyed");
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (--context->retained == 0) {
        capture_abandon_all(context);
        *context = (struct context){.life = context->life + 1};
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    ENTER(cuDevicePrimaryCtxGetState);
    REQUIRE(flags && active);
    TRY(check_device(device));
    *flags = 0;
    *active = contexts[device].retained > 0;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *handle) {
    ENTER(cuCtxGetCurrent);
    REQUIRE(handle);
    *handle = top();
    return CUDA_SUCCESS;
}

/* Replaces the top of the stack. NULL pops it instead, and is harmless on an empty one. */
CUresult cuCtxSetCurrent(CUcontext handle) {
    ENTER(cuCtxSetCurrent);
    if (handle) TRY(check_handle(handle));
    if (self.depth) self.depth--;
    if (handle) self.contexts[self.depth++] = handle;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext handle) {
    ENTER(cuCtxPushCurrent);
    TRY(check_handle(handle));
    if (self.depth == MAX_CONTEXT_DEPTH) {
        breach("%d contexts were pushed and not popped", self.depth);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    self.contexts[self.depth++] = handle;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *handle) {
    ENTER(cuCtxPopCurrent);
    if (!self.depth) return CUDA_ERROR_INVALID_CONTEXT;
    if (handle) *handle = top();
    self.depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    ENTER(cuCtxGetDevice);
    REQUIRE(device);
    struct owner owner;
    TRY(current_owner(&owner));
    *device = device_of(owner.context);
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER(cuCtxSynchronize);
    struct owner owner;
    TRY(current_owner(&owner));
    TRY(capture_check_context_wait(owner.context));
    TRY(capture_check_unsafe_call());
    return wait_until(owner.context, owner.context->tail);
}

int test_context_depth(void) { return self.depth; }
