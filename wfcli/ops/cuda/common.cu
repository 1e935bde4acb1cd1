// Prepended to every other source, after a definition of THREADS, the block size.
// Grids and blocks are one-dimensional. The compiler fuses no multiply and add, so distances round as on the CPU.

constexpr int WARP_SIZE = 32;
constexpr int WARP_COUNT = THREADS / WARP_SIZE;
constexpr unsigned ALL_LANES = 0xffffffffu;
constexpr float MAX_FLOAT = 3.402823466e38f;

__device__ inline float get_infinity() { return __int_as_float(0x7f800000); }
__device__ inline int get_lane_index() { return threadIdx.x % WARP_SIZE; }
__device__ inline int get_warp_index() { return threadIdx.x / WARP_SIZE; }
__device__ inline long long get_global_thread_index() { return (long long)blockIdx.x * THREADS + threadIdx.x; }
__device__ inline int count_lower_lanes(unsigned mask) { return __popc(mask & ((1u << get_lane_index()) - 1)); }
__device__ inline int divide_rounding_up(int count, int divisor) { return (count + divisor - 1) / divisor; }

// Clears the lowest set bit of `mask` and returns its position.
__device__ inline int pop_lowest_bit(unsigned& mask) {
    int position = __ffs(mask) - 1;
    mask &= mask - 1;
    return position;
}

// NaN and infinities become the extreme floats, so that no distance is NaN.
__device__ inline float clamp_to_finite(float value) { return fmaxf(fminf(value, MAX_FLOAT), -MAX_FLOAT); }

// A point stores its index in the bits of w.
__device__ inline float4 load_point(const float* cloud, int index) {
    const float* xyz = cloud + 3LL * index;
    return make_float4(
        clamp_to_finite(xyz[0]), clamp_to_finite(xyz[1]), clamp_to_finite(xyz[2]), __int_as_float(index));
}

__device__ inline int get_point_index(float4 point) { return __float_as_int(point.w); }

// From `point_count` on, returns a point that sorts after every real one, by distance or else by index.
__device__ inline float4 load_padded_point(const float* cloud, int index, int point_count) {
    if (index < point_count) return load_point(cloud, index);
    return make_float4(get_infinity(), get_infinity(), get_infinity(), __int_as_float(index));
}

__device__ inline float compute_squared_distance(float4 a, float4 b) {
    float x = a.x - b.x;
    float y = a.y - b.y;
    float z = a.z - b.z;
    return x * x + y * y + z * z;
}

// Returns the squared distance between two boxes. Rounding is monotonic, so no two points inside are nearer.
__device__ inline float compute_box_distance(float4 low, float4 high, float4 other_low, float4 other_high) {
    float x = fmaxf(fmaxf(other_low.x - high.x, low.x - other_high.x), 0.f);
    float y = fmaxf(fmaxf(other_low.y - high.y, low.y - other_high.y), 0.f);
    float z = fmaxf(fmaxf(other_low.z - high.z, low.z - other_high.z), 0.f);
    return x * x + y * y + z * z;
}

// Keys order by distance, then by tag: non-negative floats sort as their bits do.
typedef long long Key;
constexpr Key MAX_KEY = 0x7fffffffffffffffLL;
constexpr Key MIN_KEY = -MAX_KEY - 1;
constexpr Key MIN_OUTSIDE_KEY = 1LL << 32;  // The lowest key of a distance above zero.

__device__ inline Key pack_key(int high, unsigned low) { return (Key)((unsigned long long)(unsigned)high << 32 | low); }
__device__ inline Key make_key(float distance, int tag) { return pack_key(__float_as_int(distance), tag); }
__device__ inline float get_key_distance(Key key) { return __int_as_float((int)(key >> 32)); }
__device__ inline int get_key_tag(Key key) { return (int)key; }

template <class Integer>
__device__ inline Integer reduce_warp_max(Integer value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, value);
#else
    for (int step = WARP_SIZE / 2; step; step /= 2) value = max(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
#endif
}

__device__ inline Key reduce_warp_max(Key key) {
    int high = reduce_warp_max((int)(key >> 32));
    return pack_key(high, reduce_warp_max((int)(key >> 32) == high ? (unsigned)key : 0u));
}

__device__ inline int reduce_warp_min(int value) { return ~reduce_warp_max(~value); }
__device__ inline Key reduce_warp_min(Key key) { return ~reduce_warp_max(~key); }

// `value` must not be negative.
__device__ inline float reduce_warp_min(float value) { return __int_as_float(reduce_warp_min(__float_as_int(value))); }

// Successive calls must alternate the parity of `iteration`: double buffering saves a second barrier.
__device__ inline Key reduce_block_max(Key key, int iteration) {
    __shared__ Key buffers[2][WARP_COUNT];
    Key* warp_keys = buffers[iteration & 1];
    key = reduce_warp_max(key);
    if (get_lane_index() == 0) warp_keys[get_warp_index()] = key;
    __syncthreads();
    if constexpr (WARP_COUNT == 4) {
        return max(max(warp_keys[0], warp_keys[1]), max(warp_keys[2], warp_keys[3]));
    } else {
        return reduce_warp_max(warp_keys[get_lane_index() % WARP_COUNT]);
    }
}

// Expands each lane's box to the bounding box of the whole warp. w is unchanged.
__device__ inline void reduce_warp_bounds(float4& low, float4& high) {
    for (int step = WARP_SIZE / 2; step; step /= 2) {
        low.x = fminf(low.x, __shfl_xor_sync(ALL_LANES, low.x, step));
        low.y = fminf(low.y, __shfl_xor_sync(ALL_LANES, low.y, step));
        low.z = fminf(low.z, __shfl_xor_sync(ALL_LANES, low.z, step));
        high.x = fmaxf(high.x, __shfl_xor_sync(ALL_LANES, high.x, step));
        high.y = fmaxf(high.y, __shfl_xor_sync(ALL_LANES, high.y, step));
        high.z = fmaxf(high.z, __shfl_xor_sync(ALL_LANES, high.z, step));
    }
}

// In farthest point sampling, the distance of samples and of padding. It is below 0, that of a sample's duplicates.
constexpr float EXCLUDED_DISTANCE = -1.f;

// One query's SIZE lowest keys, in registers. With IS_BALL, distances inside the ball count as zero, so that
// the lowest keys are the first points in the ball, or else the nearest outside.
template <int SIZE, bool IS_BALL>
struct NeighbourList {
    float4 query;
    float squared_radius;
    Key previous_pass_key;  // Keys up to this one were found by an earlier pass.
    Key keys[SIZE];

    __device__ NeighbourList(float4 query, float squared_radius, Key previous_pass_key)
        : query(query), squared_radius(squared_radius), previous_pass_key(previous_pass_key) {
#pragma unroll
        for (int rank = 0; rank < SIZE; ++rank) keys[rank] = MAX_KEY;
    }

    __device__ Key compute_key(float distance, int index) const {
        return make_key(IS_BALL && distance < squared_radius ? 0.f : distance, index);
    }

    __device__ Key compute_key(float4 point) const {
        return compute_key(compute_squared_distance(query, point), get_point_index(point));
    }

    // Only keys below the bound can change the result.
    __device__ Key get_bound() const {
        return IS_BALL ? max(keys[0], min(keys[SIZE - 1], MIN_OUTSIDE_KEY)) : keys[SIZE - 1];
    }

    // Takes WARP_SIZE points. Marking candidates first limits divergence: the warp then executes as many
    // insertions as its busiest lane needs, not one for each point that any lane needs.
    __device__ void insert_points(const float4* points) {
        Key bound = get_bound();
        unsigned candidate_mask = 0;
#pragma unroll
        for (int i = 0; i < WARP_SIZE; ++i) {
            if (compute_key(points[i]) < bound) candidate_mask |= 1u << i;
        }
        while (candidate_mask) {
            Key candidate = compute_key(points[pop_lowest_bit(candidate_mask)]);
            if (candidate <= previous_pass_key) continue;
#pragma unroll
            for (int rank = 0; rank < SIZE; ++rank) {
                Key stored = keys[rank];
                bool is_lower = candidate < stored;
                keys[rank] = is_lower ? candidate : stored;
                candidate = is_lower ? stored : candidate;
            }
        }
    }

    __device__ void write_results(int rank_count, float* distances, long long* indices) const {
        bool is_finite = fabsf(query.x) < MAX_FLOAT && fabsf(query.y) < MAX_FLOAT && fabsf(query.z) < MAX_FLOAT;
#pragma unroll
        for (int rank = 0; rank < SIZE; ++rank) {
            if (rank >= rank_count) continue;
            indices[rank] = get_key_tag(IS_BALL && keys[rank] >= MIN_OUTSIDE_KEY ? keys[0] : keys[rank]);
            if (!IS_BALL) distances[rank] = is_finite ? get_key_distance(keys[rank]) : get_infinity();
        }
    }
};
