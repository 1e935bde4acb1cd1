// One block per cloud. Each thread owns PER_THREAD leaves of sorted points, and a sample visits only the leaves
// whose box is nearer to it than their largest distance. `distances` must start at infinity.

// Adjacent leaves belong to different warps, because a sample affects them together.
__device__ inline int get_leaf_index(int slot, int lane) {
    return slot * THREADS + lane * WARP_COUNT + get_warp_index();
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) pruned_fps(
    const float* points, const float4* sorted_points, const float4* boxes, int point_count, int padded_count,
    int leaf_size, int n, float* distances, long long* indices) {
    long long cloud = blockIdx.x;
    int leaf_count = divide_rounding_up(point_count, leaf_size);
    points += cloud * point_count * 3;
    sorted_points += cloud * padded_count;
    boxes += cloud * leaf_count * 2;
    distances += cloud * point_count;
    indices += cloud * n;

    float4 lows[PER_THREAD];
    float4 highs[PER_THREAD];
    Key leaf_keys[PER_THREAD];  // (distance, inverted index) of each leaf's farthest point
#pragma unroll
    for (int slot = 0; slot < PER_THREAD; ++slot) {
        int leaf = get_leaf_index(slot, get_lane_index());
        lows[slot] = boxes[2 * min(leaf, leaf_count - 1)];
        highs[slot] = boxes[2 * min(leaf, leaf_count - 1) + 1];
        leaf_keys[slot] = leaf < leaf_count ? MAX_KEY : MIN_KEY;
    }

    Key sample_key = make_key(0.f, ~0);
    for (int iteration = 0; iteration < n; ++iteration) {
        int sample_index = ~get_key_tag(sample_key);
        if (threadIdx.x == 0) indices[iteration] = sample_index;
        float4 sample = load_point(points, sample_index);
        Key max_key = MIN_KEY;
#pragma unroll
        for (int slot = 0; slot < PER_THREAD; ++slot) {
            Key box_key = make_key(compute_box_distance(sample, sample, lows[slot], highs[slot]), ~0);
            unsigned affected_mask =
                __ballot_sync(ALL_LANES, box_key < leaf_keys[slot] || leaf_keys[slot] == sample_key);
            while (affected_mask) {
                int owner_lane = pop_lowest_bit(affected_mask);
                int start = get_leaf_index(slot, owner_lane) * leaf_size;
                Key key = MIN_KEY;
#pragma unroll 4
                for (int row = start + get_lane_index(); row < min(start + leaf_size, point_count); row += WARP_SIZE) {
                    float4 point = sorted_points[row];
                    float distance = fminf(distances[row], compute_squared_distance(sample, point));
                    if (get_point_index(point) == sample_index) distance = EXCLUDED_DISTANCE;
                    distances[row] = distance;
                    key = max(key, make_key(distance, ~get_point_index(point)));
                }
                key = reduce_warp_max(key);
                if (get_lane_index() == owner_lane) leaf_keys[slot] = key;
            }
            max_key = max(max_key, leaf_keys[slot]);
        }
        sample_key = reduce_block_max(max_key, iteration);
    }
}
