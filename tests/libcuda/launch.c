/* Modules and kernels. No code is read or run: a kernel only occupies its stream. */
#include "state.h"

enum { PLAIN_KERNEL_NS = 2000 };

struct module {
    struct owner owner;
};

struct function {
    struct owner owner;
    CUmodule module;
    bool spins; /* for as many nanoseconds as its first parameter, a u64, says */
};

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
    ENTER(cuModuleLoadData);
    REQUIRE(handle && image);
    struct owner owner;
    TRY(current_owner(&owner));
    struct module *module = zeroed(sizeof *module);
    module->owner = owner;
    *handle = handle_new(MODULE, module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *handle, CUmodule module_handle, const char *name) {
    ENTER(cuModuleGetFunction);
    REQUIRE(handle && name);
    struct module *module;
    TRY(handle_find(MODULE, module_handle, &module));
    struct function *function = zeroed(sizeof *function);
    *function = (struct function){module->owner, module_handle, strcmp(name, "spin") == 0};
    *handle = handle_new(FUNCTION, function);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle) {
    ENTER(cuModuleUnload);
    struct module *module;
    TRY(handle_find(MODULE, handle, &module));
    handle_free(MODULE, handle);
    return CUDA_SUCCESS;
}

/* No attribute changes how long a kernel takes. */
static CUresult launch(const CUlaunchConfig *config, CUfunction function_handle, void **parameters,
                       void **extra) {
    REQUIRE(config && !(parameters && extra));
    REQUIRE(config->grid_x && config->grid_y && config->grid_z);
    REQUIRE(config->block_x && config->block_y && config->block_z);
    REQUIRE(config->attributes || !config->attribute_count);
    struct function *function;
    struct module *module;
    struct stream *stream;
    TRY(handle_find(FUNCTION, function_handle, &function));
    /* A function dies with its module. */
    TRY(handle_find(MODULE, function->module, &module));
    TRY(stream_find(config->stream, &stream));
    if (function->owner.context != stream->owner.context) {
        breach("the function and the stream belong to different contexts");
        return CUDA_ERROR_INVALID_HANDLE;
    }
    uint64_t ns = PLAIN_KERNEL_NS;
    if (function->spins) {
        REQUIRE(parameters && parameters[0]);
        memcpy(&ns, parameters[0], sizeof ns);
    }
    return stream_run(stream, ns);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **parameters, void **extra) {
    ENTER(cuLaunchKernel);
    CUlaunchConfig config = {grid_x,  grid_y,       grid_z, block_x, block_y,
                             block_z, shared_bytes, stream, NULL,    0};
    return launch(&config, function, parameters, extra);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
    ENTER(cuLaunchKernelEx);
    return launch(config, function, parameters, extra);
}

int test_launch(void *handle, uint64_t ns) {
    LOCK();
    self.call = "test_launch";
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    return stream_run(stream, ns);
}
