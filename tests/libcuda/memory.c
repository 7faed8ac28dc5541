/* Device memory and each device's pool. A device pointer is an allocation's handle plus an offset,
 * so every access is checked against its bounds. */
#include "state.h"

#define OFFSET_MASK ((UINT64_C(1) << OFFSET_BITS) - 1)
enum { BYTES_PER_NS = 10, POOL_GRANULE = 2 << 20 };

struct allocation {
    struct owner owner;
    struct pool *pool; /* NULL unless it came from one */
    size_t size;
    unsigned char bytes[];
};

static struct pool {
    uint64_t used, used_high, reserved, reserved_high;
} pools[DEVICES];

static uint64_t whole_granules(uint64_t bytes) {
    return (bytes + POOL_GRANULE - 1) / POOL_GRANULE * POOL_GRANULE;
}

/* At the default release threshold of 0, a pool gives back its spare memory at the next wait. */
void pool_trim(CUdevice device) { pools[device].reserved = whole_granules(pools[device].used); }

static CUresult allocate(CUdeviceptr *pointer, size_t size, struct owner owner, struct pool *pool) {
    struct allocation *allocation = size <= OFFSET_MASK ? malloc(sizeof *allocation + size) : NULL;
    if (!allocation) return CUDA_ERROR_OUT_OF_MEMORY;
    allocation->owner = owner;
    allocation->pool = pool;
    allocation->size = size;
    if (pool) {
        pool->used += size;
        pool->used_high = max_u64(pool->used_high, pool->used);
        pool->reserved = max_u64(pool->reserved, whole_granules(pool->used));
        pool->reserved_high = max_u64(pool->reserved_high, pool->reserved);
    }
    *pointer = (CUdeviceptr)handle_new(ALLOCATION, allocation);
    return CUDA_SUCCESS;
}

/* The memory calls report a bad pointer as a bad value, not as a bad handle. */
static CUresult find(CUdeviceptr base, struct allocation **allocation) {
    CUresult result = handle_find(ALLOCATION, (void *)base, allocation);
    return result == CUDA_ERROR_INVALID_HANDLE ? CUDA_ERROR_INVALID_VALUE : result;
}

static CUresult release(CUdeviceptr pointer) {
    if (!pointer) return CUDA_SUCCESS;
    struct allocation *allocation;
    TRY(find(pointer, &allocation));
    if (allocation->pool) allocation->pool->used -= allocation->size;
    handle_free(ALLOCATION, (void *)pointer);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) {
    ENTER(cuMemAlloc);
    REQUIRE(pointer && bytes);
    struct owner owner;
    TRY(current_owner(&owner));
    TRY(capture_check_unsafe_call());
    return allocate(pointer, bytes, owner, NULL);
}

CUresult cuMemFree_v2(CUdeviceptr pointer) {
    ENTER(cuMemFree);
    TRY(capture_check_unsafe_call());
    return release(pointer);
}

/* Memory allocated during a capture belongs to the graph and not to the pool. */
CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream handle) {
    ENTER(cuMemAllocAsync);
    REQUIRE(pointer);
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    TRY(stream_run(stream, 0));
    *pointer = 0;
    if (!bytes) return CUDA_SUCCESS;
    struct pool *pool = stream->capture ? NULL : &pools[device_of(stream->owner.context)];
    return allocate(pointer, bytes, stream->owner, pool);
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream handle) {
    ENTER(cuMemFreeAsync);
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    TRY(stream_run(stream, 0));
    return release(pointer);
}

/* Sets `memory` to the bytes at a device pointer, if they all lie in one allocation. */
static CUresult find_range(CUdeviceptr pointer, size_t bytes, void **memory) {
    struct allocation *allocation;
    TRY(find(pointer & ~OFFSET_MASK, &allocation));
    uint64_t offset = pointer & OFFSET_MASK;
    REQUIRE(offset <= allocation->size && bytes <= allocation->size - offset);
    *memory = allocation->bytes + offset;
    return CUDA_SUCCESS;
}

/* Queues a transfer, and sets `memory` to the device's side of it, or to NULL if nothing is to
 * move. The caller moves the bytes at once, as no kernel could see the difference. A captured
 * transfer is only a node: it moves nothing and takes no time when replayed. */
static CUresult transfer(CUdeviceptr pointer, size_t bytes, CUstream handle, void **memory) {
    *memory = NULL;
    struct stream *stream;
    TRY(stream_find(handle, &stream));
    if (!bytes) return stream_check_usable(stream);
    void *range;
    TRY(find_range(pointer, bytes, &range));
    if (stream->capture) return stream_run(stream, 0);
    *memory = range;
    return stream_run(stream, bytes / BYTES_PER_NS);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    ENTER(cuMemsetD8Async);
    void *memory;
    TRY(transfer(to, bytes, stream, &memory));
    if (memory) memset(memory, value, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t bytes, CUstream stream) {
    ENTER(cuMemcpyHtoDAsync);
    REQUIRE(from || !bytes);
    void *memory;
    TRY(transfer(to, bytes, stream, &memory));
    if (memory) memcpy(memory, from, bytes);
    return CUDA_SUCCESS;
}

/* Never blocks, though a real driver may when the host memory is pageable. */
CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER(cuMemcpyDtoHAsync);
    REQUIRE(to || !bytes);
    void *memory;
    TRY(transfer(from, bytes, stream, &memory));
    if (memory) memcpy(to, memory, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER(cuMemcpyDtoDAsync);
    void *source = NULL, *destination;
    if (bytes) TRY(find_range(from, bytes, &source));
    TRY(transfer(to, bytes, stream, &destination));
    if (destination) memmove(destination, source, bytes);
    return CUDA_SUCCESS;
}

/* Only the memory that the device's pool has reserved counts as used. */
CUresult cuMemGetInfo_v2(size_t *unused, size_t *total) {
    ENTER(cuMemGetInfo);
    REQUIRE(unused && total);
    struct owner owner;
    TRY(current_owner(&owner));
    *total = UINT64_C(80) << 30;
    *unused = *total - pools[device_of(owner.context)].reserved;
    return CUDA_SUCCESS;
}

/* Nothing here can replace a device's pool, so the current one is the default one. */
static CUresult get_pool(CUmemoryPool *pool, CUdevice device) {
    REQUIRE(pool);
    TRY(check_device(device));
    *pool = &pools[device];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device) {
    ENTER(cuDeviceGetMemPool);
    return get_pool(pool, device);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device) {
    ENTER(cuDeviceGetDefaultMemPool);
    return get_pool(pool, device);
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, int attribute, void *value) {
    enum { RELEASE_THRESHOLD = 4, RESERVED_CURRENT, RESERVED_HIGH, USED_CURRENT, USED_HIGH };
    ENTER(cuMemPoolGetAttribute);
    REQUIRE(value);
    const struct pool *pool = NULL;
    for (int device = 0; device < DEVICES; device++)
        if (handle == &pools[device]) pool = handle;
    if (!pool) {
        breach("unknown memory pool %p", handle);
        return CUDA_ERROR_INVALID_VALUE;
    }
    uint64_t *bytes = value;
    switch (attribute) {
    case RELEASE_THRESHOLD: *bytes = 0; break;
    case RESERVED_CURRENT: *bytes = pool->reserved; break;
    case RESERVED_HIGH: *bytes = pool->reserved_high; break;
    case USED_CURRENT: *bytes = pool->used; break;
    case USED_HIGH: *bytes = pool->used_high; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}
