/* What the test double of libcuda.so exports: part of the CUDA driver API, and the test_* calls
 * that steer it. Build it with
 *
 *   cc -std=gnu11 -Wall -Wextra -Werror -shared -fPIC -pthread -Wl,-soname,libcuda.so.1 \
 *      *.c -o libcuda.so.1
 *
 *   -DOLD_DRIVER     leaves out cuThreadExchangeStreamCaptureMode
 *   -DNO_ELAPSED_V2  leaves out cuEventElapsedTime_v2
 *   -DSTUB_DRIVER    makes every driver call return CUDA_ERROR_STUB_LIBRARY
 *
 * Comments cite NVIDIA's driver API reference by function name, and the CUDA Programming Guide
 * ("the Guide") by section title. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef int CUresult;
typedef int CUdevice;
typedef uint64_t CUdeviceptr;
typedef void *CUcontext, *CUstream, *CUevent, *CUgraph, *CUgraphExec, *CUgraphNode, *CUmodule,
    *CUfunction, *CUmemoryPool;

typedef struct {
    unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes;
    CUstream stream;
    void *attributes;
    unsigned attribute_count;
} CUlaunchConfig;

#define ERRORS(X)                                                                           \
    X(INVALID_VALUE, 1, "an argument is out of range")                                      \
    X(OUT_OF_MEMORY, 2, "no memory is left")                                                \
    X(NOT_INITIALIZED, 3, "cuInit has not been called")                                     \
    X(DEINITIALIZED, 4, "the driver is shutting down")                                      \
    X(STUB_LIBRARY, 34, "this library is a stub")                                           \
    X(NO_DEVICE, 100, "there is no device")                                                 \
    X(INVALID_DEVICE, 101, "there is no such device")                                       \
    X(INVALID_CONTEXT, 201, "no usable context")                                            \
    X(ECC_UNCORRECTABLE, 214, "device memory is corrupt")                                   \
    X(INVALID_HANDLE, 400, "the handle cannot be used here")                                \
    X(ILLEGAL_STATE, 401, "the object is in the wrong state")                               \
    X(NOT_FOUND, 500, "there is no such name")                                              \
    X(NOT_READY, 600, "the work has not finished")                                          \
    X(ILLEGAL_ADDRESS, 700, "a kernel used a bad address")                                  \
    X(LAUNCH_TIMEOUT, 702, "a kernel ran for too long")                                     \
    X(CONTEXT_IS_DESTROYED, 709, "the context is gone")                                     \
    X(LAUNCH_FAILED, 719, "a kernel failed")                                                \
    X(NOT_PERMITTED, 800, "the call is not permitted")                                      \
    X(NOT_SUPPORTED, 801, "the call is not supported")                                      \
    X(STREAM_CAPTURE_UNSUPPORTED, 900, "the call conflicts with a capture")                 \
    X(STREAM_CAPTURE_INVALIDATED, 901, "an earlier error ruined the capture")               \
    X(STREAM_CAPTURE_MERGE, 902, "the call would merge two captures")                       \
    X(STREAM_CAPTURE_UNMATCHED, 903, "the capture began on another stream")                 \
    X(STREAM_CAPTURE_UNJOINED, 904, "a forked stream was not joined")                       \
    X(STREAM_CAPTURE_ISOLATION, 905, "captured work cannot wait for uncaptured work")       \
    X(STREAM_CAPTURE_IMPLICIT, 906, "the legacy stream would depend on a capturing stream") \
    X(CAPTURED_EVENT, 907, "the event was recorded into a capture")                         \
    X(STREAM_CAPTURE_WRONG_THREAD, 908, "the capture began on another thread")              \
    X(UNKNOWN, 999, "an unknown error")

#define X(name, code, text) CUDA_ERROR_##name = code,
enum { CUDA_SUCCESS = 0, ERRORS(X) };
#undef X

#define CU_STREAM_LEGACY ((CUstream)0x1)
#define CU_STREAM_PER_THREAD ((CUstream)0x2)
enum { CU_STREAM_NON_BLOCKING = 1 };
enum { CU_EVENT_BLOCKING_SYNC = 1, CU_EVENT_DISABLE_TIMING = 2, CU_EVENT_INTERPROCESS = 4 };
enum { CU_EVENT_WAIT_EXTERNAL = 1 };
enum { MODE_GLOBAL, MODE_THREAD_LOCAL, MODE_RELAXED };
enum { STATUS_NONE, STATUS_ACTIVE, STATUS_INVALIDATED };

/* X(name, suffix of the exported symbol, parameters). Tests count and fail a call by its name. */
#define DRIVER_CALLS(X)                                                                          \
    X(cuInit, , (unsigned flags))                                                                \
    X(cuDriverGetVersion, , (int *version))                                                      \
    X(cuGetErrorName, , (CUresult error, const char **name))                                     \
    X(cuGetErrorString, , (CUresult error, const char **text))                                   \
    X(cuDeviceGet, , (CUdevice *device, int ordinal))                                            \
    X(cuDeviceGetCount, , (int *count))                                                          \
    X(cuDeviceGetName, , (char *name, int length, CUdevice device))                              \
    X(cuDeviceGetAttribute, , (int *value, int attribute, CUdevice device))                      \
    X(cuDeviceGetUuid, , (unsigned char *uuid, CUdevice device))                                 \
    X(cuDeviceGetPCIBusId, , (char *id, int length, CUdevice device))                            \
    X(cuDevicePrimaryCtxRetain, , (CUcontext *context, CUdevice device))                         \
    X(cuDevicePrimaryCtxRelease, _v2, (CUdevice device))                                         \
    X(cuDevicePrimaryCtxGetState, , (CUdevice device, unsigned *flags, int *active))             \
    X(cuCtxGetCurrent, , (CUcontext *context))                                                   \
    X(cuCtxSetCurrent, , (CUcontext context))                                                    \
    X(cuCtxPushCurrent, _v2, (CUcontext context))                                                \
    X(cuCtxPopCurrent, _v2, (CUcontext *context))                                                \
    X(cuCtxGetDevice, , (CUdevice *device))                                                      \
    X(cuCtxSynchronize, , (void))                                                                \
    X(cuStreamCreate, , (CUstream *stream, unsigned flags))                                      \
    X(cuStreamDestroy, _v2, (CUstream stream))                                                   \
    X(cuStreamGetCtx, , (CUstream stream, CUcontext *context))                                   \
    X(cuStreamQuery, , (CUstream stream))                                                        \
    X(cuStreamSynchronize, , (CUstream stream))                                                  \
    X(cuStreamWaitEvent, , (CUstream stream, CUevent event, unsigned flags))                     \
    X(cuStreamIsCapturing, , (CUstream stream, int *status))                                     \
    X(cuStreamBeginCapture, _v2, (CUstream stream, int mode))                                    \
    X(cuStreamEndCapture, , (CUstream stream, CUgraph *graph))                                   \
    X(cuThreadExchangeStreamCaptureMode, , (int *mode))                                          \
    X(cuGraphGetNodes, , (CUgraph graph, CUgraphNode *nodes, size_t *count))                     \
    X(cuGraphInstantiateWithFlags, , (CUgraphExec *exec, CUgraph graph, uint64_t flags))         \
    X(cuGraphLaunch, , (CUgraphExec exec, CUstream stream))                                      \
    X(cuGraphDestroy, , (CUgraph graph))                                                         \
    X(cuGraphExecDestroy, , (CUgraphExec exec))                                                  \
    X(cuEventCreate, , (CUevent *event, unsigned flags))                                         \
    X(cuEventDestroy, _v2, (CUevent event))                                                      \
    X(cuEventRecord, , (CUevent event, CUstream stream))                                         \
    X(cuEventQuery, , (CUevent event))                                                           \
    X(cuEventSynchronize, , (CUevent event))                                                     \
    X(cuEventElapsedTime, , (float *ms, CUevent start, CUevent end))                             \
    X(cuModuleLoadData, , (CUmodule *module, const void *image))                                 \
    X(cuModuleGetFunction, , (CUfunction *function, CUmodule module, const char *name))          \
    X(cuModuleUnload, , (CUmodule module))                                                       \
    X(cuLaunchKernel, ,                                                                          \
      (CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, \
       unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream,               \
       void **parameters, void **extra))                                                         \
    X(cuLaunchKernelEx, ,                                                                        \
      (const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra))      \
    X(cuMemGetInfo, _v2, (size_t *unused, size_t *total))                                        \
    X(cuMemAlloc, _v2, (CUdeviceptr *pointer, size_t bytes))                                     \
    X(cuMemAllocAsync, , (CUdeviceptr *pointer, size_t bytes, CUstream stream))                  \
    X(cuMemFree, _v2, (CUdeviceptr pointer))                                                     \
    X(cuMemFreeAsync, , (CUdeviceptr pointer, CUstream stream))                                  \
    X(cuMemsetD8Async, , (CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream))   \
    X(cuMemcpyHtoDAsync, _v2, (CUdeviceptr to, const void *from, size_t bytes, CUstream stream)) \
    X(cuMemcpyDtoHAsync, _v2, (void *to, CUdeviceptr from, size_t bytes, CUstream stream))       \
    X(cuMemcpyDtoDAsync, _v2, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)) \
    X(cuDeviceGetMemPool, , (CUmemoryPool *pool, CUdevice device))                               \
    X(cuDeviceGetDefaultMemPool, , (CUmemoryPool *pool, CUdevice device))                        \
    X(cuMemPoolGetAttribute, , (CUmemoryPool pool, int attribute, void *value))

#define X(name, suffix, parameters) CUresult name##suffix parameters;
DRIVER_CALLS(X)
#undef X

/* These two share the counter and the injected failures of their first versions. */
CUresult cuDeviceGetUuid_v2(unsigned char *uuid, CUdevice device);
CUresult cuEventElapsedTime_v2(float *ms, CUevent start, CUevent end);

/* The control calls. None of them is counted as a driver call or fails through test_fail. */

/* Nanoseconds; takes no lock. Virtual time starts at 1 s. */
uint64_t test_now(void);
/* In real time this sleeps. */
void test_advance(uint64_t ns);
/* Switches to CLOCK_MONOTONIC for good, as TEST_LIBCUDA_REAL_TIME=1 does at load. */
void test_use_real_time(void);
/* Makes every cu*Synchronize a breach, in virtual time only. The call still does its work. */
void test_forbid_waits(int on);
/* Occupies the stream for that long; UINT64_MAX never ends. Returns a CUresult. */
int test_launch(void *stream, uint64_t ns);
/* Scales every elapsed time read from now on, whenever its events were recorded. */
void test_set_drift_ppm(int64_t ppm);
/* In virtual time, each cuEventQuery advances the clock by this much and then looks. */
void test_set_query_latency(uint64_t ns);
/* Each cuEventRecord of the calling thread takes this long, and then puts its event on the stream. */
void test_set_record_cost(uint64_t ns);
/* The next `times` calls return `code` and do nothing. "*" is every cuEvent*, cuStream* and
 * cuCtx* call. A name that is not in DRIVER_CALLS aborts, here and in test_calls. */
void test_fail(const char *function, int code, uint64_t times);
/* Failed calls count too. "*" is every driver call. */
uint64_t test_calls(const char *function);
uint64_t test_calls_on_this_thread(void);
/* Created and not destroyed by a call: a context's reset does not hide a leak. */
uint64_t test_live_events(void);
uint64_t test_live_streams(void);
uint64_t test_breaches(void);
/* NULL if there has been none. */
const char *test_first_breach(void);
int test_context_depth(void);
int test_capture_mode(void);
