/* The part of CUPTI's interface that the double has. Fields that nothing reads are named `unread`.
 *
 * `make interop` defines NVIDIA_HEADERS, and the four record types. The double is then compiled
 * against NVIDIA's own declarations in place of these. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef NVIDIA_HEADERS
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <cupti_version.h>

typedef KERNEL_RECORD kernel_record;
typedef COPY_RECORD copy_record;
typedef SET_RECORD set_record;
typedef PEER_COPY_RECORD peer_copy_record;
#if CUPTI_API_VERSION == 18
/* CUDA 12.0 has no such callback. */
#define CUPTI_CB_DOMAIN_STATE 6
#define CUPTI_CBID_STATE_FATAL_ERROR 1
/* Nor has it this attribute. */
#define CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER 9
#endif
#else

#define CUPTI_API_VERSION 130501

typedef enum {
    CUPTI_SUCCESS = 0,
    CUPTI_ERROR_INVALID_PARAMETER = 1,
    CUPTI_ERROR_INVALID_OPERATION = 7,
    CUPTI_ERROR_MAX_LIMIT_REACHED = 12,
    CUPTI_ERROR_NOT_INITIALIZED = 15,
    CUPTI_ERROR_INVALID_KIND = 21,
    CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED = 33,
    CUPTI_ERROR_INSUFFICIENT_PRIVILEGES = 35,
    CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED = 39,
    CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED = 41,
    CUPTI_ERROR_UNKNOWN = 999,
} CUptiResult;

typedef enum {
    CUPTI_ACTIVITY_KIND_INVALID = 0,
    CUPTI_ACTIVITY_KIND_MEMCPY = 1,
    CUPTI_ACTIVITY_KIND_MEMSET = 2,
    CUPTI_ACTIVITY_KIND_KERNEL = 3,
    CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL = 10,
    CUPTI_ACTIVITY_KIND_MEMCPY2 = 22,
} CUpti_ActivityKind;

typedef enum {
    CUPTI_CB_DOMAIN_DRIVER_API = 1,
    CUPTI_CB_DOMAIN_RESOURCE = 3,
    CUPTI_CB_DOMAIN_STATE = 6,
} CUpti_CallbackDomain;
enum { CUPTI_CBID_STATE_FATAL_ERROR = 1 };
typedef enum { CUPTI_API_ENTER = 0, CUPTI_API_EXIT = 1 } CUpti_ApiCallbackSite;
enum { CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED = 13, CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED = 20 };
typedef enum { CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER = 9 } CUpti_ActivityAttribute;
enum { CUPTI_ACTIVITY_FLAG_FLUSH_FORCED = 1 };

typedef uint32_t CUpti_CallbackId;
typedef void *CUcontext, *CUgraph, *CUgraphNode, *CUpti_SubscriberHandle;
typedef void (*CUpti_CallbackFunc)(void *user, CUpti_CallbackDomain, CUpti_CallbackId, const void *);
typedef void (*CUpti_BuffersCallbackRequestFunc)(uint8_t **buffer, size_t *size, size_t *most);
typedef void (*CUpti_BuffersCallbackCompleteFunc)(CUcontext, uint32_t stream, uint8_t *buffer,
                                                  size_t size, size_t used);
typedef uint64_t (*CUpti_TimestampCallbackFunc)(void);

typedef struct {
    CUpti_ApiCallbackSite callbackSite;
    const char *functionName;
    const void *functionParams;
    void *functionReturnValue;
    const char *symbolName;
    CUcontext context;
    uint32_t contextUid;
    uint64_t *correlationData;
    uint32_t correlationId;
} CUpti_CallbackData;

typedef struct {
    CUcontext context;
    void *unread;
    void *resourceDescriptor;
} CUpti_ResourceData;

typedef struct {
    CUgraph graph, originalGraph;
    CUgraphNode node, originalNode;
    uint64_t unread[3];
} CUpti_GraphData;

typedef struct {
    CUpti_ActivityKind kind;
} CUpti_Activity;

/* Each record is longer than this, by an amount that depends on the version. */

typedef struct {
    CUpti_ActivityKind kind;
    uint32_t unread1[3];
    uint64_t start, end, unread2;
    uint32_t deviceId, contextId, streamId;
    uint32_t unread3[10];
    uint32_t correlationId;
    uint64_t unread4;
    const char *name;
    uint64_t unread5[4];
    uint64_t graphNodeId;
    uint32_t unread6, graphId;
} kernel_record;

typedef struct {
    CUpti_ActivityKind kind;
    uint8_t copyKind, srcKind, dstKind, unread1;
    uint64_t bytes, start, end;
    uint32_t deviceId, contextId, streamId, correlationId;
    uint64_t unread2[2];
    uint64_t graphNodeId;
    uint32_t graphId;
} copy_record;

typedef struct {
    CUpti_ActivityKind kind;
    uint32_t unread1;
    uint64_t bytes, start, end;
    uint32_t deviceId, contextId, streamId, correlationId;
    uint64_t unread2[2];
    uint64_t graphNodeId;
    uint32_t graphId;
} set_record;

typedef struct {
    CUpti_ActivityKind kind;
    uint8_t copyKind, srcKind, dstKind, unread1;
    uint64_t bytes, start, end;
    uint32_t deviceId, contextId, streamId;
    uint32_t unread2[4];
    uint32_t correlationId;
    uint64_t unread3;
    uint64_t graphNodeId;
    uint32_t graphId;
} peer_copy_record;

#endif
