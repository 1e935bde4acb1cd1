// Brute-force search, with one thread per query.

constexpr int TILE_SIZE = 1024;

// Turns `chunk_key`, (distance, start of the nearest point's chunk), into (distance, index of that point).
// The lanes' chunks differ, so the warp reads one lane's chunk at a time, with coalesced loads.
__device__ inline Key resolve_nearest_point(Key chunk_key, float4 query, const float* points, int point_count) {
    __shared__ float4 block_queries[THREADS];
    __shared__ Key block_keys[THREADS];
    block_queries[threadIdx.x] = query;
    block_keys[threadIdx.x] = chunk_key;
    __syncwarp();
    int offset = 0;
#pragma unroll 8
    for (int lane = 0; lane < WARP_SIZE; ++lane) {
        int thread = get_warp_index() * WARP_SIZE + lane;
        Key key = block_keys[thread];
        float4 point = load_point(points, min(get_key_tag(key) + get_lane_index(), point_count - 1));
        bool is_nearest = compute_squared_distance(block_queries[thread], point) == get_key_distance(key);
        unsigned nearest_mask = __ballot_sync(ALL_LANES, is_nearest);
        if (lane == get_lane_index()) offset = __ffs(nearest_mask) - 1;
    }
    return chunk_key + offset;
}

// Finds RANKS neighbours, from `first_rank` on, for the queries of block `block_index`.
__device__ inline void search_block(
    int block_index, const float* queries, const float* points, int query_count, int point_count, int k,
    int first_rank, float* distances, long long* indices) {
    __shared__ float4 tile[TILE_SIZE];
    int blocks_per_cloud = divide_rounding_up(query_count, THREADS);
    long long cloud = block_index / blocks_per_cloud;
    int row = block_index % blocks_per_cloud * THREADS + threadIdx.x;
    points += cloud * point_count * 3;
    long long output_offset = (cloud * query_count + row) * k + first_rank;

    // Threads without a query still help to load the tiles.
    bool has_query = row < query_count;
    float4 query = load_point(queries + cloud * query_count * 3, has_query ? row : 0);
    NeighbourList<RANKS, false> neighbours(query, 0.f, -1);
    if (has_query && first_rank > 0) {
        neighbours.previous_pass_key = neighbours.compute_key(load_point(points, (int)indices[output_offset - 1]));
    }
    Key nearest_chunk_key = MAX_KEY;

    for (int start = 0; start < point_count; start += TILE_SIZE) {
        int tile_count = min(TILE_SIZE, divide_rounding_up(point_count - start, WARP_SIZE) * WARP_SIZE);
        __syncthreads();
        for (int i = threadIdx.x; i < tile_count; i += THREADS) {
            tile[i] = load_padded_point(points, start + i, point_count);
        }
        __syncthreads();
        for (int chunk = 0; chunk < tile_count; chunk += WARP_SIZE) {
            if (RANKS > 1) {
                neighbours.insert_points(tile + chunk);
                continue;
            }
            // For one neighbour, a float minimum identifies its chunk. Its index is resolved at the end.
            float min_distance = get_infinity();
#pragma unroll
            for (int i = 0; i < WARP_SIZE; ++i) {
                min_distance = fminf(min_distance, compute_squared_distance(query, tile[chunk + i]));
            }
            nearest_chunk_key = min(nearest_chunk_key, make_key(min_distance, start + chunk));
        }
    }
    if (RANKS == 1) neighbours.keys[0] = resolve_nearest_point(nearest_chunk_key, query, points, point_count);
    if (has_query) neighbours.write_results(k - first_rank, distances + output_offset, indices + output_offset);
}

extern "C" __global__ void __launch_bounds__(THREADS) knn(
    const float* queries, const float* points, int query_count, int point_count, int k, int first_rank,
    float* distances, long long* indices) {
    search_block(blockIdx.x, queries, points, query_count, point_count, k, first_rank, distances, indices);
}

#if RANKS == 1
// Both directions in one launch: first the blocks whose queries are `a`, then those whose queries are `b`.
extern "C" __global__ void __launch_bounds__(THREADS) chamfer(
    const float* a, const float* b, int batch_size, int a_count, int b_count, float* a_distances,
    long long* a_indices, float* b_distances, long long* b_indices) {
    int a_block_count = batch_size * divide_rounding_up(a_count, THREADS);
    bool is_from_a = blockIdx.x < a_block_count;
    search_block(
        is_from_a ? blockIdx.x : blockIdx.x - a_block_count, is_from_a ? a : b, is_from_a ? b : a,
        is_from_a ? a_count : b_count, is_from_a ? b_count : a_count, 1, 0, is_from_a ? a_distances : b_distances,
        is_from_a ? a_indices : b_indices);
}
#endif
