// One block per cloud, with PER_THREAD points in each thread's registers.
// Keys hold the inverted index, so that the largest key is the farthest point with the lowest index.

extern "C" __global__ void __launch_bounds__(THREADS, 1) fps(
    const float* points, int point_count, int n, long long* indices) {
    points += (long long)blockIdx.x * point_count * 3;
    indices += (long long)blockIdx.x * n;
    float4 thread_points[PER_THREAD];
    float distances[PER_THREAD];
#pragma unroll
    for (int slot = 0; slot < PER_THREAD; ++slot) {
        int index = slot * THREADS + threadIdx.x;
        thread_points[slot] = load_padded_point(points, index, point_count);
        distances[slot] = index < point_count ? get_infinity() : EXCLUDED_DISTANCE;
    }

    int sample_index = 0;
    for (int iteration = 0; iteration < n; ++iteration) {
        float4 sample = load_point(points, sample_index);
        if (threadIdx.x == 0) indices[iteration] = sample_index;
        if (sample_index % THREADS == threadIdx.x) {
            // A variable subscript would move the array out of the registers.
#pragma unroll
            for (int slot = 0; slot < PER_THREAD; ++slot) {
                distances[slot] = slot == sample_index / THREADS ? EXCLUDED_DISTANCE : distances[slot];
            }
        }
        float max_distance = EXCLUDED_DISTANCE;
#pragma unroll
        for (int slot = 0; slot < PER_THREAD; ++slot) {
            distances[slot] = fminf(distances[slot], compute_squared_distance(sample, thread_points[slot]));
            max_distance = fmaxf(max_distance, distances[slot]);
        }
        int max_slot = 0;
#pragma unroll
        for (int slot = PER_THREAD - 1; slot >= 0; --slot) max_slot = distances[slot] == max_distance ? slot : max_slot;
        Key key = reduce_block_max(make_key(max_distance, ~(max_slot * THREADS + threadIdx.x)), iteration);
        sample_index = ~get_key_tag(key);
    }
}
