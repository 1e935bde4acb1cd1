// A stand-in for libcuda.so.1, which the real cuda-bindings loads. It records calls and fails on request.

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

// Set by the test: the function that fails, and its status.
char failing_function[64];
int failure_status;
// Read by the test.
int context_depth;
char last_launch[256];

static void* current_context;

#define FAIL_ON_REQUEST() if (!strcmp(__func__, failing_function)) return failure_status

int cuInit(unsigned flags) { FAIL_ON_REQUEST(); return 0; }
int cuDriverGetVersion(int* version) { *version = 13020; return 0; }
int cuDeviceGet(int* device, int index) { FAIL_ON_REQUEST(); *device = index; return 0; }
int cuDevicePrimaryCtxRetain(long* context, int device) { FAIL_ON_REQUEST(); *context = 100 + device; return 0; }
int cuCtxPopCurrent(void** context) { --context_depth; current_context = 0; return 0; }
int cuModuleGetFunction(long* function, long module, const char* name) {
    FAIL_ON_REQUEST();
    *function = module * 1000 + strlen(name);
    return 0;
}

int cuCtxPushCurrent(void* context) {
    FAIL_ON_REQUEST();
    ++context_depth;
    current_context = context;
    return 0;
}

int cuModuleLoadData(long* module, const char* image) {
    FAIL_ON_REQUEST();
    *module = (long)current_context;
    return memcmp(image, "\177ELF", 4) ? 200 : 0;  // CUDA_ERROR_INVALID_IMAGE
}

// Expects the arguments (pointer, int, float).
int cuLaunchKernel(
    long function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,
    unsigned block_z, unsigned shared_bytes, long stream, void** arguments, void** extra) {
    FAIL_ON_REQUEST();
    snprintf(
        last_launch, sizeof last_launch, "context=%ld function=%ld grid=%u,%u,%u block=%u,%u,%u stream=%ld %ld %d %g",
        (long)current_context, function, grid_x, grid_y, grid_z, block_x, block_y, block_z, stream,
        *(long*)arguments[0], *(int*)arguments[1], *(float*)arguments[2]);
    return 0;
}

int cuGetProcAddress_v2(const char* name, void** function, int version, unsigned long flags, int* status) {
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    return 0;
}
