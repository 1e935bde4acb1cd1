// One warp per triangle and view. Its lanes divide the pixels of the triangle's bounding box.

constexpr float MIN_PLANE_AREA = 1e-3f;  // Twice the area, in pixels, below which a triangle's plane is unreliable.

// Subtracts half a pixel, so that pixel centres have integer coordinates. Returns NaN behind the camera.
__device__ inline float3 project_vertex(const float* vertex, const float* camera) {
    float row[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
        row[i] = camera[4 * i] * vertex[0] + camera[4 * i + 1] * vertex[1] + camera[4 * i + 2] * vertex[2] +
                 camera[4 * i + 3];
    float scale = row[3] > 0.f ? 1.f / row[3] : __int_as_float(0x7fc00000);
    return make_float3(row[0] * scale - 0.5f, row[1] * scale - 0.5f, row[2] * scale);
}

__device__ inline bool is_same_point(float3 a, float3 b) { return a.x == b.x && a.y == b.y && a.z == b.z; }

// Returns whether a pixel is inside one edge, offset by `grow`, of an anticlockwise triangle.
__device__ inline bool is_inside_edge(float3 start, float3 end, float x, float y, float grow) {
    float run = end.x - start.x;
    float rise = end.y - start.y;
    return run * (y - start.y) - rise * (x - start.x) + grow * (fabsf(run) + fabsf(rise)) >= 0.f;
}

// Non-negative floats sort as signed integers; negative ones sort in reverse as unsigned integers.
__device__ inline void store_atomic_min(float* depth, float value) {
    if (__float_as_int(value) >= 0) atomicMin((int*)depth, __float_as_int(value));
    else atomicMax((unsigned*)depth, __float_as_uint(value));
}

extern "C" __global__ void __launch_bounds__(THREADS) rasterize(
    const float* triangles, const float* cameras, int batch_size, int view_count, int triangle_count, int size,
    float grow, float* depths) {
    long long task = get_global_thread_index() / WARP_SIZE;
    long long map_index = task / triangle_count;
    if (map_index >= (long long)batch_size * view_count) return;
    const float* corners = triangles + 9 * (map_index / view_count * triangle_count + task % triangle_count);
    const float* camera = cameras + 16 * map_index;
    depths += map_index * size * size;

    float3 a = project_vertex(corners, camera);
    float3 b = project_vertex(corners + 3, camera);
    float3 c = project_vertex(corners + 6, camera);
    float area = (b.x - a.x) * (c.y - a.y) - (b.y - a.y) * (c.x - a.x);
    if (!(fabsf(area) < MAX_FLOAT) || (is_same_point(a, b) && is_same_point(b, c))) return;
    if (area < 0.f) {
        float3 old_b = b;
        b = c;
        c = old_b;
        area = -area;
    }
    float min_depth = fminf(a.z, fminf(b.z, c.z));
    float max_depth = fmaxf(a.z, fmaxf(b.z, c.z));
    float slope_x = 0.f;
    float slope_y = 0.f;
    float depth_at_a = min_depth;
    if (area > MIN_PLANE_AREA) {
        slope_x = ((b.z - a.z) * (c.y - a.y) - (c.z - a.z) * (b.y - a.y)) / area;
        slope_y = ((c.z - a.z) * (b.x - a.x) - (b.z - a.z) * (c.x - a.x)) / area;
        depth_at_a = a.z - grow * (fabsf(slope_x) + fabsf(slope_y));
    }
    float left = ceilf(fmaxf(fminf(a.x, fminf(b.x, c.x)) - grow, 0.f));
    float bottom = ceilf(fmaxf(fminf(a.y, fminf(b.y, c.y)) - grow, 0.f));
    float right = floorf(fminf(fmaxf(a.x, fmaxf(b.x, c.x)) + grow, size - 1.f));
    float top = floorf(fminf(fmaxf(a.y, fmaxf(b.y, c.y)) + grow, size - 1.f));
    if (left > right || bottom > top) return;

    int width = (int)(right - left) + 1;
    int pixel_count = width * ((int)(top - bottom) + 1);
    for (int pixel = get_lane_index(); pixel < pixel_count; pixel += WARP_SIZE) {
        float x = left + pixel % width;
        float y = bottom + pixel / width;
        if (!(is_inside_edge(a, b, x, y, grow) && is_inside_edge(b, c, x, y, grow) &&
              is_inside_edge(c, a, x, y, grow))) continue;
        float depth = depth_at_a + slope_x * (x - a.x) + slope_y * (y - a.y);
        store_atomic_min(depths + (int)y * size + (int)x, fminf(fmaxf(depth, min_depth), max_depth));
    }
}
