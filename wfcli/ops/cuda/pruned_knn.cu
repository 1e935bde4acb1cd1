// A warp takes 32 neighbouring queries through two levels of boxes: leaves of 32 sorted points, groups of 32 leaves.
// A box's key is (distance, lowest index), a lower bound for every point inside, so the search is exact.

typedef NeighbourList<RANKS, IS_BALL_QUERY> Search;

__device__ inline Key compute_box_key(const Search& search, float4 low, float4 high, const float4* box) {
    return search.compute_key(compute_box_distance(low, high, box[0], box[1]), get_point_index(box[0]));
}

__device__ inline bool should_visit(const Search& search, const float4* box) {
    return compute_box_key(search, search.query, search.query, box) < search.get_bound();
}

// Each lane tests one box, or none, against the bounding box of the warp's queries. Returns the mask of hits.
__device__ inline unsigned find_candidate_boxes(const Search& search, float4 low, float4 high, const float4* box) {
    Key max_bound = reduce_warp_max(search.get_bound());
    return __ballot_sync(ALL_LANES, box && compute_box_key(search, low, high, box) < max_bound);
}

// `insertion_rows` holds the row at which each sorted query would be inserted among the sorted points.
extern "C" __global__ void __launch_bounds__(THREADS) pruned_knn(
    const float4* queries, const long long* insertion_rows, const float4* points, const float4* leaf_boxes,
    const float4* group_boxes, int batch_size, int query_count, int point_count, float squared_radius, int k,
    float* distances, long long* indices) {
    int packet_count = divide_rounding_up(query_count, WARP_SIZE);
    int leaf_count = divide_rounding_up(point_count, WARP_SIZE);
    int group_count = divide_rounding_up(leaf_count, WARP_SIZE);
    long long packet = get_global_thread_index() / WARP_SIZE;
    long long cloud = packet / packet_count;
    if (cloud >= batch_size) return;
    points += cloud * leaf_count * WARP_SIZE;
    leaf_boxes += cloud * leaf_count * 2;
    group_boxes += cloud * group_count * 2;

    // Lanes without a query repeat the last query.
    int lane_row = packet % packet_count * WARP_SIZE + get_lane_index();
    int row = min(lane_row, query_count - 1);
    Search search(queries[cloud * packet_count * WARP_SIZE + row], squared_radius, -1);
    float4 low = search.query;
    float4 high = search.query;
    reduce_warp_bounds(low, high);

    // A full leaf next to each query gives it a tight initial bound.
    int seed_leaf = min((int)insertion_rows[cloud * query_count + row], max(point_count - WARP_SIZE, 0)) / WARP_SIZE;
    search.insert_points(points + seed_leaf * WARP_SIZE);
    int seed_group = __shfl_sync(ALL_LANES, seed_leaf, WARP_SIZE / 2) / WARP_SIZE;

    for (int group_offset = 0; group_offset < group_count; group_offset += WARP_SIZE) {
        int lane_group = (seed_group + group_offset + get_lane_index()) % group_count;
        unsigned group_mask = find_candidate_boxes(
            search, low, high, group_offset + get_lane_index() < group_count ? group_boxes + 2 * lane_group : nullptr);
        while (group_mask) {
            int group = (seed_group + group_offset + pop_lowest_bit(group_mask)) % group_count;
            if (!__ballot_sync(ALL_LANES, should_visit(search, group_boxes + 2 * group))) continue;
            int lane_leaf = group * WARP_SIZE + get_lane_index();
            unsigned leaf_mask =
                find_candidate_boxes(search, low, high, lane_leaf < leaf_count ? leaf_boxes + 2 * lane_leaf : nullptr);
            while (leaf_mask) {
                int leaf = group * WARP_SIZE + pop_lowest_bit(leaf_mask);
                if (leaf != seed_leaf && should_visit(search, leaf_boxes + 2 * leaf)) {
                    search.insert_points(points + leaf * WARP_SIZE);
                }
                __syncwarp();
            }
        }
    }
    long long output_offset = (cloud * query_count + get_point_index(search.query)) * k;
    if (lane_row < query_count) {
        search.write_results(k, IS_BALL_QUERY ? distances : distances + output_offset, indices + output_offset);
    }
}
