// One warp per query scans the points in index order, and stops at the k-th hit.

extern "C" __global__ void __launch_bounds__(THREADS) ball_query(
    const float* queries, const float* points, int batch_size, int query_count, int point_count,
    float squared_radius, int k, long long* indices) {
    long long row = get_global_thread_index() / WARP_SIZE;
    if (row >= (long long)batch_size * query_count) return;
    float4 query = load_point(queries + 3 * row, 0);
    points += row / query_count * point_count * 3;
    indices += row * k;

    int hit_count = 0;
    int fill_index = 0;
    for (int start = 0; start < point_count && hit_count < k; start += WARP_SIZE) {
        int index = start + get_lane_index();
        bool is_inside =
            compute_squared_distance(query, load_padded_point(points, index, point_count)) < squared_radius;
        unsigned hit_mask = __ballot_sync(ALL_LANES, is_inside);
        int rank = hit_count + count_lower_lanes(hit_mask);
        if (is_inside && rank < k) indices[rank] = index;
        if (hit_count == 0 && hit_mask) fill_index = start + __ffs(hit_mask) - 1;
        hit_count += __popc(hit_mask);
    }
    if (hit_count == 0) {
        Key nearest_key = MAX_KEY;
        for (int index = get_lane_index(); index < point_count; index += WARP_SIZE) {
            nearest_key = min(nearest_key, make_key(compute_squared_distance(query, load_point(points, index)), index));
        }
        fill_index = get_key_tag(reduce_warp_min(nearest_key));
    }
    for (int rank = hit_count + get_lane_index(); rank < k; rank += WARP_SIZE) indices[rank] = fill_index;
}
