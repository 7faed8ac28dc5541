/* The subscriber, and the driver calls and graph nodes that it is told of. */
#include "state.h"

enum { DRIVER_IDS = 877, MOST_IDS = 2048 };

/* Some of the driver's functions, under their real ids. Those from `cuInit` on launch nothing. */
static const char *const names[DRIVER_IDS] = {
    [0] = "INVALID",
    [216] = "cuMemsetD8Async",
    [276] = "cuMemcpyHtoD_v2",
    [278] = "cuMemcpyDtoH_v2",
    [279] = "cuMemcpyDtoHAsync_v2",
    [306] = "cuMemcpyAsync",
    [307] = "cuLaunchKernel",
    [319] = "cuMemcpyPeerAsync",
    [442] = "cuLaunchKernel_ptsz",
    [477] = "cuLaunchCooperativeKernel",
    [497] = "cuStreamEndCapture",
    [498] = "cuStreamEndCapture_ptsz",
    [514] = "cuGraphLaunch",
    [515] = "cuGraphLaunch_ptsz",
    [539] = "cuStreamBeginCapture_v2",
    [540] = "cuStreamBeginCapture_v2_ptsz",
    [652] = "cuLaunchKernelEx",
    [840] = "cuMemcpy3DWithAttributesAsync_ptsz",
    [1] = "cuInit",
    [17] = "cuCtxSynchronize",
    [19] = "cuModuleLoadData",
    [121] = "cuEventSynchronize",
    [125] = "cuStreamQuery",
    [126] = "cuStreamSynchronize",
    [243] = "cuMemAlloc_v2",
    [245] = "cuMemFree_v2",
    [440] = "cuStreamSynchronize_ptsz",
    [502] = "cuGraphAddKernelNode",
    [527] = "cuLaunchHostFunc",
    [541] = "cuThreadExchangeStreamCaptureMode",
    [643] = "cuGraphInstantiateWithFlags",
    [832] = "cuLaunchHostFunc_v2_ptsz",
};

#define HANDLE ((CUpti_SubscriberHandle)0x5B)
/* A node's handle is its id with these bits flipped, so that neither passes for the other. */
#define NODE_BITS UINT64_C(0x7E00000000000000)

static _Atomic CUpti_CallbackFunc subscriber;
static void *user_data;
static atomic_bool driver_is_on[MOST_IDS], resource_is_on[MOST_IDS], state_is_on[MOST_IDS];
static _Atomic uint32_t next_id = 1;
static atomic_bool is_refused[MOST_IDS], announces_clones_first;

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *user) {
    ENTER();
    REQUIRE(handle && callback);
    if (subscriber) {
        breach("a second subscription");
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    }
    user_data = user;
    subscriber = callback;
    *handle = HANDLE;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name);

static CUptiResult name_of(uint32_t id, const char **name) {
    ASK_THE_REAL_LIBRARY(cuptiGetCallbackName, CUPTI_CB_DOMAIN_DRIVER_API, id, name);
    if (id >= DRIVER_IDS) return CUPTI_ERROR_INVALID_PARAMETER;
    *name = names[id] ? names[id] : "cuSomethingElse";
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    ENTER();
    REQUIRE(name && domain == CUPTI_CB_DOMAIN_DRIVER_API);
    return name_of(id, name);
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    ENTER();
    const char *name;
    REQUIRE(subscriber && handle == HANDLE && id > 0 && id < MOST_IDS);
    if (domain == CUPTI_CB_DOMAIN_RESOURCE) {
        resource_is_on[id] = on;
    } else if (domain == CUPTI_CB_DOMAIN_STATE) {
        state_is_on[id] = on;
    } else {
        REQUIRE(domain == CUPTI_CB_DOMAIN_DRIVER_API && name_of(id, &name) == CUPTI_SUCCESS);
        if (is_refused[id]) return CUPTI_ERROR_INVALID_PARAMETER;
        driver_is_on[id] = on;
    }
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetGraphNodeId(CUgraphNode node, uint64_t *id) {
    ENTER();
    REQUIRE(id && ((uintptr_t)node & NODE_BITS) == NODE_BITS);
    *id = (uintptr_t)node ^ NODE_BITS;
    return CUPTI_SUCCESS;
}

/* The name of a driver function if its callback is on, and else NULL. */
const char *test_name_if_on(uint32_t function) {
    const char *name = NULL;
    if (function < MOST_IDS && driver_is_on[function]) name_of(function, &name);
    return name;
}

uint32_t test_function(const char *wanted) {
    const char *name;
    for (uint32_t id = 0; name_of(id, &name) == CUPTI_SUCCESS; id++)
        if (strcmp(name, wanted) == 0) return id;
    misuse("there is no such driver function", wanted);
}

/* CUPTI still names the function, as one that is newer than the driver does. */
void test_refuse_callback(uint32_t function, bool refuses) { is_refused[function] = refuses; }

/* Ids count every driver call in the process, and wrap. */
uint32_t test_take_id(void) { return next_id++; }
void test_set_next_id(uint32_t id) { next_id = id; }

static void tell(uint32_t function, uint32_t id, CUpti_ApiCallbackSite site, int *result) {
    if (!driver_is_on[function]) return;
    uint64_t scratch = 0;
    CUpti_CallbackData data = {
        .callbackSite = site,
        .functionReturnValue = result,
        .context = CONTEXT,
        .contextUid = 1,
        .correlationData = &scratch,
        .correlationId = id,
    };
    name_of(function, &data.functionName);
    CALL_BACK(subscriber(user_data, CUPTI_CB_DOMAIN_DRIVER_API, function, &data));
}

void test_enter(uint32_t function, uint32_t id) { tell(function, id, CUPTI_API_ENTER, NULL); }
void test_leave(uint32_t function, uint32_t id, int result) {
    tell(function, id, CUPTI_API_EXIT, &result);
}

static void tell_of_node(CUpti_CallbackId event, uint64_t node, uint64_t original) {
    if (!resource_is_on[event]) return;
    CUpti_GraphData graph = {
        .graph = (CUgraph)(uintptr_t)(node >> 32),
        .originalGraph = (CUgraph)(uintptr_t)(original >> 32),
        .node = (CUgraphNode)(uintptr_t)(node ^ NODE_BITS),
        .originalNode = original ? (CUgraphNode)(uintptr_t)(original ^ NODE_BITS) : NULL,
    };
    CUpti_ResourceData data = {.context = CONTEXT, .resourceDescriptor = &graph};
    CALL_BACK(subscriber(user_data, CUPTI_CB_DOMAIN_RESOURCE, event, &data));
}

/* A node's id has its graph's in the high half. A clone is announced as a new node too. */
void test_make_node(uint64_t node, uint64_t original) {
    if (!announces_clones_first) tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, node, 0);
    if (original) tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED, node, original);
    if (announces_clones_first) tell_of_node(CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED, node, 0);
}

void test_announce_clones_first(void) { announces_clones_first = true; }

void test_meet_fatal_error(void) {
    const CUpti_CallbackId id = CUPTI_CBID_STATE_FATAL_ERROR;
    uint64_t unread[2] = {CUPTI_ERROR_UNKNOWN};
    if (state_is_on[id]) CALL_BACK(subscriber(user_data, CUPTI_CB_DOMAIN_STATE, id, unread));
}

/* Those that cost the program something. */
uint32_t test_callbacks_on(void) {
    uint32_t count = 0;
    for (int id = 0; id < MOST_IDS; id++) count += driver_is_on[id] + resource_is_on[id];
    return count;
}
