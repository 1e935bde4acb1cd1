// One sample per launch, on the whole GPU, for clouds too large for one block's registers.
// sample_keys[iteration] is that sample's key: (distance, inverted index). Later entries must start at zero.

extern "C" __global__ void __launch_bounds__(THREADS) fps_iteration(
    const float* points, int point_count, int blocks_per_cloud, int n, int iteration, float* distances,
    long long* sample_keys) {
    long long cloud = blockIdx.x / blocks_per_cloud;
    points += cloud * point_count * 3;
    distances += cloud * point_count;
    sample_keys += cloud * n;

    int sample_index = ~get_key_tag(sample_keys[iteration]);
    float4 sample = load_point(points, sample_index);
    Key max_key = MIN_KEY;
    for (int index = blockIdx.x % blocks_per_cloud * THREADS + threadIdx.x; index < point_count;
         index += blocks_per_cloud * THREADS) {
        float old_distance = distances[index];
        float distance = fminf(old_distance, compute_squared_distance(sample, load_point(points, index)));
        if (index == sample_index) distance = EXCLUDED_DISTANCE;
        if (distance < old_distance) distances[index] = distance;
        max_key = max(max_key, make_key(distance, ~index));
    }
    max_key = reduce_block_max(max_key, 0);
    if (threadIdx.x == 0) atomicMax(sample_keys + iteration + 1, max_key);
}
