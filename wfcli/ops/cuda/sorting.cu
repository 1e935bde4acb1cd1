// Sorts clouds along a Morton curve and fits bounding boxes to runs of points, for the pruned kernels.

constexpr int BITS_PER_AXIS = 21;

// `bounds` holds each cloud's low corner, then its high corner. Cells are cubes.
extern "C" __global__ void __launch_bounds__(THREADS) compute_codes(
    const float* points, const float* bounds, int batch_size, int point_count, long long* codes) {
    long long row = get_global_thread_index();
    if (row >= (long long)batch_size * point_count) return;
    const float* low = bounds + row / point_count * 6;
    double last_cell = (1 << BITS_PER_AXIS) - 1;
    double side = 1e-300;  // double, because a side may overflow a float.
    for (int axis = 0; axis < 3; ++axis) side = fmax(side, (double)low[3 + axis] - low[axis]);
    long long code = 0;
    for (int axis = 0; axis < 3; ++axis) {
        double fraction = ((double)clamp_to_finite(points[3 * row + axis]) - low[axis]) / side;
        long long cell = (long long)(fmin(fmax(fraction, 0.0), 1.0) * last_cell);
        for (int bit = 0; bit < BITS_PER_AXIS; ++bit) code |= (cell >> bit & 1) << (3 * bit + axis);
    }
    codes[row] = code;
}

extern "C" __global__ void __launch_bounds__(THREADS) permute_points(
    const float* points, const long long* order, int batch_size, int point_count, int padded_count,
    float4* sorted_points) {
    long long row = get_global_thread_index();
    long long cloud = row / padded_count;
    if (cloud >= batch_size) return;
    int position = row % padded_count;
    int index = position < point_count ? (int)order[cloud * point_count + position] : position;
    sorted_points[row] = load_padded_point(points + cloud * point_count * 3, index, point_count);
}

// One warp per run of `points_per_box` points.
// A box is its low corner, with its lowest index in w, then its high corner.
extern "C" __global__ void __launch_bounds__(THREADS) fit_boxes(
    const float4* sorted_points, int batch_size, int point_count, int padded_count, int points_per_box, float4* boxes) {
    int boxes_per_cloud = divide_rounding_up(point_count, points_per_box);
    long long box = get_global_thread_index() / WARP_SIZE;
    long long cloud = box / boxes_per_cloud;
    if (cloud >= batch_size) return;
    sorted_points += cloud * padded_count;
    int start = box % boxes_per_cloud * points_per_box;
    float4 low = sorted_points[start];
    float4 high = low;
    int min_index = get_point_index(low);
    for (int position = start + get_lane_index(); position < min(start + points_per_box, point_count);
         position += WARP_SIZE) {
        float4 point = sorted_points[position];
        low = make_float4(fminf(low.x, point.x), fminf(low.y, point.y), fminf(low.z, point.z), 0.f);
        high = make_float4(fmaxf(high.x, point.x), fmaxf(high.y, point.y), fmaxf(high.z, point.z), 0.f);
        min_index = min(min_index, get_point_index(point));
    }
    reduce_warp_bounds(low, high);
    low.w = __int_as_float(reduce_warp_min(min_index));
    if (get_lane_index() == 0) {
        boxes[2 * box] = low;
        boxes[2 * box + 1] = high;
    }
}
