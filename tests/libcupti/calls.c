/* What every call goes through: counters, injected failures, and the rules about when CUPTI may be
 * called at all. The clock is that of tests/libcuda, which must be loaded first. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "state.h"

_Atomic uint32_t version = CUPTI_API_VERSION;
__thread int callback_depth;

static struct function {
    const char *name;
    uint64_t calls, failures_left;
    CUptiResult failure;
} functions[] = {
#define F(function) {.name = "cupti" #function}
    F(GetVersion), F(GetResultString), F(GetTimestamp), F(GetGraphNodeId),
    F(Subscribe), F(GetCallbackName), F(EnableCallback),
    F(ActivityRegisterCallbacks), F(ActivityEnable), F(ActivityDisable), F(ActivityFlushAll),
    F(ActivityGetNextRecord), F(ActivityGetNumDroppedRecords), F(ActivitySetAttribute),
#undef F
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t all_calls, breaches;
static __thread uint64_t calls_here;
static char first_breach[256];
static atomic_bool is_forked, is_taken, has_exited, lingers;
static void (*_Atomic at_each_call)(void);
/* CUPTI's clock is the time of day, so it is far from the host's. */
static _Atomic uint64_t clock_offset = UINT64_C(1700000000000000000);

static struct {
    uint64_t (*now)(void), (*calls)(const char *), (*calls_on_this_thread)(void);
} driver;

int lock(void) { return pthread_mutex_lock(&mutex); }

void unlock(int *guard) {
    (void)guard;
    pthread_mutex_unlock(&mutex);
}

void breach(const char *format, ...) {
    if (breaches++) return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(first_breach, sizeof first_breach, format, arguments);
    va_end(arguments);
}

void misuse(const char *what, const char *detail) {
    fprintf(stderr, "test libcupti: %s: %s\n", what, detail);
    abort();
}

static void note_fork(void) {
    is_forked = all_calls > 0;
    /* Its holder may be a thread that the child does not have. */
    pthread_mutex_init(&mutex, NULL);
}

__attribute__((constructor)) static void load(void) {
    pthread_atfork(NULL, NULL, note_fork);
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (!library) return;
    driver.now = dlsym(library, "test_now");
    driver.calls = dlsym(library, "test_calls");
    driver.calls_on_this_thread = dlsym(library, "test_calls_on_this_thread");
}

/* The real library's state is destroyed at this point of an exit, while other threads still run. */
__attribute__((destructor)) static void unload(void) {
    if (!lingers) return;
    has_exited = true;
    usleep(400 * 1000);
}

static struct function *function_named(const char *name) {
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++)
        if (strcmp(functions[i].name, name) == 0) return &functions[i];
    misuse("there is no such function", name);
}

static bool means_taken(const char *name, CUptiResult error) {
    return strcmp(name, "cuptiSubscribe") == 0 &&
           (error == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED ||
            error == CUPTI_ERROR_MAX_LIMIT_REACHED);
}

CUptiResult begin_call(const char *name) {
    if (has_exited) misuse("called while the process exits", name);
    /* With no driver, some versions crash in their first call. */
    if (!all_calls++ && !(driver.calls && driver.calls("cuInit")))
        misuse("called before the driver was tried", name);
    calls_here++;
    if (is_forked) breach("%s: called after a fork", name);
    if (is_taken && strcmp(name, "cuptiGetResultString") != 0)
        breach("%s: called though another tool has CUPTI", name);
    void (*hook)(void) = at_each_call;
    if (hook && !callback_depth) hook();

    LOCK();
    struct function *function = function_named(name);
    function->calls++;
    if (!function->failures_left) return CUPTI_SUCCESS;
    function->failures_left--;
    if (means_taken(name, function->failure)) is_taken = true;
    return function->failure;
}

uint64_t begin_callback(void) {
    callback_depth++;
    return driver.calls_on_this_thread();
}

void end_callback(uint64_t driver_calls_before) {
    callback_depth--;
    if (driver.calls_on_this_thread() != driver_calls_before) breach("a callback called the driver");
}

#ifdef REAL_LIBRARY
static void *real_library;

/* Its calls to its own functions must not end up here. */
static void load_real_library(void) {
    real_library = dlopen(REAL_LIBRARY, RTLD_NOW | RTLD_DEEPBIND);
    if (!real_library) misuse("cannot load the real library", dlerror());
}

void *real_function(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_real_library);
    return dlsym(real_library, name);
}
#endif

CUptiResult cuptiGetVersion(uint32_t *out) {
    ENTER();
    ASK_THE_REAL_LIBRARY(cuptiGetVersion, out);
    REQUIRE(out);
    *out = version;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
    ENTER();
    REQUIRE(text);
    switch (result) {
#define NAME(code) case code: *text = #code; return CUPTI_SUCCESS
        NAME(CUPTI_SUCCESS);
        NAME(CUPTI_ERROR_INVALID_PARAMETER);
        NAME(CUPTI_ERROR_INVALID_OPERATION);
        NAME(CUPTI_ERROR_MAX_LIMIT_REACHED);
        NAME(CUPTI_ERROR_NOT_INITIALIZED);
        NAME(CUPTI_ERROR_INVALID_KIND);
        NAME(CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED);
        NAME(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES);
        NAME(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
        NAME(CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED);
        NAME(CUPTI_ERROR_UNKNOWN);
#undef NAME
    default:
        return CUPTI_ERROR_INVALID_PARAMETER;
    }
}

uint64_t test_timestamp(void) { return driver.now() + clock_offset; }

#ifndef WITHOUT_TIMESTAMP
CUptiResult cuptiGetTimestamp(uint64_t *time) {
    ENTER();
    REQUIRE(time);
    *time = test_timestamp();
    return CUPTI_SUCCESS;
}
#endif

/* These are here only so that calling them is a breach. */

CUptiResult cuptiFinalize(void) {
    breach("cuptiFinalize synchronises every context");
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc callback) {
    (void)callback;
    breach("a timestamp callback gives zero times in some versions");
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnableHWTrace(uint8_t on) {
    if (on) breach("the hardware event system corrupts the heap in some versions");
    return CUPTI_SUCCESS;
}

void test_set_version(uint32_t number) { version = number; }
void test_step_clock(int64_t ns) { clock_offset += (uint64_t)ns; }
void test_linger_at_exit(void) { lingers = true; }
/* The hook runs before each call that is not made from a callback. */
void test_at_each_call(void (*hook)(void)) { at_each_call = hook; }
const char *test_first_breach(void) { return breaches ? first_breach : NULL; }

void test_fail(const char *name, uint32_t code, uint64_t times) {
    LOCK();
    struct function *function = function_named(name);
    function->failure = code;
    function->failures_left = times;
}

uint64_t test_calls_here(void) { return calls_here; }

uint64_t test_calls(const char *name) {
    LOCK();
    return strcmp(name, "*") == 0 ? all_calls : function_named(name)->calls;
}
