// Enough of CUDA to run our .cu sources on one CPU thread. Each CUDA thread is a fiber.
//
// A warp runs as far as it can before the next one starts, and the order of warps and of lanes flips at every
// barrier, so a missing barrier shows as a wrong result. A barrier that not all threads reach is an error.
// It says nothing about speed, alignment or a real GPU's memory order.

#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __launch_bounds__(...)

struct float2 { float x, y; };
struct float3 { float x, y, z; };
struct float4 { float x, y, z, w; };
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float3 make_float3(float x, float y, float z) { return {x, y, z}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

struct Dimension { unsigned x; };
static Dimension threadIdx, blockIdx, blockDim, gridDim;

// Declared here, since <math.h> takes longer to compile than a kernel does.
extern "C" {
float sqrtf(float), fabsf(float), floorf(float), ceilf(float);
}
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return b > a ? b : a; }
inline float fminf(float a, float b) { return a < b || b != b ? a : b; }
inline float fmaxf(float a, float b) { return a > b || b != b ? a : b; }
inline double fmin(double a, double b) { return a < b || b != b ? a : b; }
inline double fmax(double a, double b) { return a > b || b != b ? a : b; }
inline bool isfinite(float value) { return __builtin_isfinite(value); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline float fmaf(float a, float b, float c) { return (float)((double)a * b + c); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
template <class T> T atomicMax(T* address, T value) { T old = *address; *address = max(old, value); return old; }
template <class T> T atomicMin(T* address, T value) { T old = *address; *address = min(old, value); return old; }

namespace shim {

enum State { READY, AT_WARP_BARRIER, AT_BLOCK_BARRIER, DONE };
constexpr int MAX_THREADS = 1024, STACK_BYTES = 32768;

static jmp_buf scheduler, fibers[MAX_THREADS];
static State states[MAX_THREADS];
static int fiber_count;
static void (*body)();
// Each lane's argument of a warp-wide call. Two buffers: a lane may reach the next call before another has read.
static long long lane_values[2][MAX_THREADS];
static unsigned call_counts[MAX_THREADS];

inline void suspend_fiber(State state) {
    states[threadIdx.x] = state;
    if (!_setjmp(fibers[threadIdx.x])) _longjmp(scheduler, 1);
}

static void run_fiber() {
    for (;;) {
        suspend_fiber(DONE);
        body();
    }
}

// ucontext starts a fiber; longjmp, which makes no system call, switches between them.
static __attribute__((noinline)) void start_fiber(int thread) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK_BYTES);
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, run_fiber, 0);
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) setcontext(&context);
}

static __attribute__((noinline)) void resume_fiber(int thread) {
    threadIdx.x = thread;
    if (!_setjmp(scheduler)) _longjmp(fibers[thread], 1);
}

// Returns the state in which the warp stopped, or READY if its lanes diverged.
static State run_warp(int first, bool is_reversed) {
    for (;; is_reversed = !is_reversed) {
        for (int lane = 0; lane < 32; ++lane) resume_fiber(first + (is_reversed ? 31 - lane : lane));
        for (int lane = 1; lane < 32; ++lane)
            if (states[first + lane] != states[first]) return READY;
        if (states[first] != AT_WARP_BARRIER) return states[first];
    }
}

static bool run_block(int thread_count, bool is_reversed) {
    for (int thread = 0; thread < thread_count; ++thread) call_counts[thread] = 0;
    for (;; is_reversed = !is_reversed) {
        int done_count = 0;
        int warp_count = thread_count / 32;
        for (int warp = 0; warp < warp_count; ++warp) {
            State state = run_warp(32 * (is_reversed ? warp_count - 1 - warp : warp), is_reversed);
            if (state == READY) return false;
            done_count += state == DONE;
        }
        if (done_count) return done_count == warp_count;
    }
}

// Returns 0, or 1 if the threads reached different barriers.
static int run(int block_count, int thread_count, void (*kernel)()) {
    while (fiber_count < thread_count) start_fiber(fiber_count++);
    body = kernel;
    gridDim.x = block_count;
    blockDim.x = thread_count;
    for (int block = block_count - 1; block >= 0; --block) {
        blockIdx.x = block;
        if (run_block(thread_count, block % 2)) continue;
        fiber_count = 0;  // The fibers are suspended inside the kernel, so they cannot be reused.
        return 1;
    }
    return 0;
}

// Waits for the warp, and returns its lanes' arguments.
template <class T> const long long* exchange_value(T value) {
    long long* values = lane_values[call_counts[threadIdx.x]++ % 2];
    __builtin_memcpy(values + threadIdx.x, &value, sizeof value);
    suspend_fiber(AT_WARP_BARRIER);
    return values + threadIdx.x / 32 * 32;
}

template <class T> T read_lane(const long long* values, int lane) {
    T value;
    __builtin_memcpy(&value, values + lane, sizeof value);
    return value;
}

}  // namespace shim

inline void __syncthreads() { shim::suspend_fiber(shim::AT_BLOCK_BARRIER); }
inline void __syncwarp() { shim::exchange_value(0); }
template <class T> T __shfl_sync(unsigned, T value, int lane) { return shim::read_lane<T>(shim::exchange_value(value), lane); }
template <class T> T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
    return __shfl_sync(mask, value, threadIdx.x % 32 ^ lane_mask);
}

inline unsigned __ballot_sync(unsigned, bool vote) {
    const long long* votes = shim::exchange_value(vote);
    unsigned bits = 0;
    for (int lane = 0; lane < 32; ++lane) bits |= unsigned(shim::read_lane<bool>(votes, lane)) << lane;
    return bits;
}

template <class T> T __reduce_max_sync(unsigned, T value) {
    const long long* values = shim::exchange_value(value);
    for (int lane = 0; lane < 32; ++lane) value = max(value, shim::read_lane<T>(values, lane));
    return value;
}
