// The whole auction in one launch, so that the host never synchronises. wfcli/ops/auction.py describes the
// algorithm and defines its constants. One block matches one pair of clouds. A target is (x, y, z, price).
//
// Most rounds have only one or two bidders and depend on the round before, so the latency of a round sets the
// run time. Hence several warps share each bid when bidders are few, and the state is in shared memory if
// SHARED_CAPACITY is not 0.

constexpr int UNASSIGNED = -1;

#if SHARED_CAPACITY
typedef short Index;
#else
typedef int Index;
#endif

// The target with the lowest total (distance plus price), that total, and the second lowest.
struct Choice {
    int target;
    float best_total;
    float second_total;
};

struct Bid {
    int target;
    float price;
};

__device__ inline float compute_cost(float4 point, float4 target) {
    float x = point.x - target.x;
    float y = point.y - target.y;
    float z = point.z - target.z;
    return sqrtf(fmaf(x, x, fmaf(y, y, z * z)));
}

// Returns the warp's choice among its part of the targets. `part_count` warps together read every target.
__device__ inline Choice find_best_target(
    const float* a, int bidder, const float4* targets, int point_count, int part = 0, int part_count = 1) {
    float4 point = load_point(a, bidder);
    Choice choice = {0, get_infinity(), get_infinity()};
#pragma unroll 4
    for (int offset = part * WARP_SIZE + get_lane_index(); offset < point_count; offset += part_count * WARP_SIZE) {
        // Each bidder starts at its own index, so that bidders select different ones of equal targets.
        int index = min((unsigned)(bidder + offset), (unsigned)(bidder + offset - point_count));
        float4 target = targets[index];
        float total = compute_cost(point, target) + target.w;
        if (total < choice.best_total) choice.target = index;
        choice.second_total = fminf(choice.second_total, fmaxf(choice.best_total, total));
        choice.best_total = fminf(choice.best_total, total);
    }
    float best_total = reduce_warp_min(choice.best_total);
    int best_lane = __ffs(__ballot_sync(ALL_LANES, choice.best_total == best_total)) - 1;
    float second_total = reduce_warp_min(get_lane_index() == best_lane ? choice.second_total : choice.best_total);
    return {__shfl_sync(ALL_LANES, choice.target, best_lane), best_total, second_total};
}

__device__ inline Choice merge_choices(const Choice* parts, int part_count) {
    Choice merged = parts[0];
#pragma unroll
    for (int part = 1; part < MAX_WARPS_PER_BID; ++part) {
        if (part >= part_count) continue;
        Choice other = parts[part];
        if (other.best_total < merged.best_total) merged.target = other.target;
        merged.second_total =
            fminf(fminf(merged.second_total, other.second_total), fmaxf(merged.best_total, other.best_total));
        merged.best_total = fminf(merged.best_total, other.best_total);
    }
    return merged;
}

// `value` must be equal in all lanes of a warp.
__device__ inline double sum_over_warps(double value) {
    __shared__ double warp_values[WARP_COUNT];
    __syncthreads();
    if (get_lane_index() == 0) warp_values[get_warp_index()] = value;
    __syncthreads();
    double sum = 0;
    for (int warp = 0; warp < WARP_COUNT; ++warp) sum += warp_values[warp];
    return sum;
}

// Pushes each lane's `bidder`, unless it is UNASSIGNED, and returns the new size of the stack.
__device__ inline int push_bidders(Index* bidders, int bidder_count, int bidder) {
    unsigned mask = __ballot_sync(ALL_LANES, bidder != UNASSIGNED);
    if (bidder != UNASSIGNED) bidders[bidder_count + count_lower_lanes(mask)] = bidder;
    return bidder_count + __popc(mask);
}

// One warp resolves the round's bids, one per lane, and returns the new size of the stack `bidders`.
__device__ inline int resolve_bids(
    const Choice* choices, int part_count, int bid_count, float step, float4* targets, Index* owners,
    Index* bidders, int bidder_count) {
    __shared__ Bid bids[WARP_SIZE];
    int lane = get_lane_index();
    int next_bidder = UNASSIGNED;  // This lane's bidder if it is outbid, or else the target's previous owner.
    Bid bid = {0, 0.f};
    if (lane < bid_count) {
        next_bidder = bidders[bidder_count - 1 - lane];
        Choice choice = merge_choices(choices + lane * part_count, part_count);
        float margin = fminf(choice.second_total - choice.best_total, MAX_MARGIN_STEPS * step);
        float increment = margin + fmaxf(step, (float)PRICE_RESOLUTION * choice.best_total);
        bid = {choice.target, targets[choice.target].w + increment};
        bids[lane] = bid;
    }
    __syncwarp();
    bool is_winner = lane < bid_count;
    if (bid_count > 1) {
        for (int other = 0; other < bid_count; ++other) {
            Bid other_bid = bids[other];
            bool is_higher = (other_bid.price > bid.price) | ((other_bid.price == bid.price) & (other < lane));
            is_winner &= !(is_higher & (other_bid.target == bid.target));
        }
    }
    if (is_winner) {
        int previous_owner = owners[bid.target];
        owners[bid.target] = next_bidder;
        targets[bid.target].w = bid.price;
        next_bidder = previous_owner;
    }
    return push_bidders(bidders, bidder_count - bid_count, next_bidder);
}

// Rows from `lengths` on are padding, and their `matching` is 0.
extern "C" __global__ void __launch_bounds__(THREADS, 1) emd(
    const float* a, const float* b, const long long* lengths, int padded_count, float tolerance,
    float4* target_buffer, int* owner_buffer, int* bidder_buffer, float* regrets, long long* matching) {
    __shared__ Choice choices[WARP_COUNT];
    __shared__ int shared_bidder_count;
    int point_count = (int)lengths[blockIdx.x];
    long long offset = (long long)blockIdx.x * padded_count;
    a += 3 * offset;
    b += 3 * offset;
    regrets += offset;
    matching += offset;
#if SHARED_CAPACITY
    __shared__ float4 targets[SHARED_CAPACITY];
    __shared__ Index owners[SHARED_CAPACITY];
    __shared__ Index bidders[SHARED_CAPACITY];
#else
    float4* targets = target_buffer + offset;
    Index* owners = owner_buffer + offset;
    Index* bidders = bidder_buffer + offset;
#endif

    for (int index = threadIdx.x; index < point_count; index += THREADS) {
        float4 point = load_point(b, index);
        targets[index] = make_float4(point.x, point.y, point.z, 0.f);
        owners[index] = UNASSIGNED;
        bidders[index] = index;
    }
    __syncthreads();
    double nearest_sum = 0;
    for (int bidder = get_warp_index(); bidder < point_count; bidder += WARP_COUNT) {
        nearest_sum += find_best_target(a, bidder, targets, point_count).best_total;
    }
    double lower_bound = sum_over_warps(nearest_sum) / point_count;
    float step = fmax(INITIAL_STEP_FRACTION * lower_bound, MIN_STEP);

    // Every thread computes the same `bidder_count`, `step` and bounds, so all take the same branches.
    int bidder_count = point_count;
    for (int phase = 0;; ++phase) {
        int bids_since_doubling = 0;
        while (bidder_count > 0) {
            int bid_count = min(bidder_count, WARP_COUNT);
            // Each bid gets 2^shift warps: as many as are available, up to MAX_WARPS_PER_BID.
            int shift = min(__clz(bid_count - 1) - __clz(WARP_COUNT - 1), 31 - __clz(MAX_WARPS_PER_BID));
            int part_count = 1 << shift;
            int bid_index = get_warp_index() >> shift;
            if (bid_index < bid_count) {
                int bidder = bidders[bidder_count - 1 - bid_index];
                int part = get_warp_index() & (part_count - 1);
                Choice choice = find_best_target(a, bidder, targets, point_count, part, part_count);
                if (get_lane_index() == 0) choices[get_warp_index()] = choice;
            }
            __syncthreads();
            if (get_warp_index() == 0) {
                int new_count =
                    resolve_bids(choices, part_count, bid_count, step, targets, owners, bidders, bidder_count);
                if (get_lane_index() == 0) shared_bidder_count = new_count;
            }
            __syncthreads();
            bidder_count = shared_bidder_count;
            if (phase > 0) continue;
            bids_since_doubling += bid_count;
            if (bidder_count > 0 && bids_since_doubling >= BIDS_PER_DOUBLING * point_count) {
                step *= 2;
                bids_since_doubling = 0;
            }
        }

        Key min_price_key = MAX_KEY;
        for (int index = threadIdx.x; index < point_count; index += THREADS) {
            min_price_key = min(min_price_key, make_key(targets[index].w, 0));
        }
        float min_price = get_key_distance(~reduce_block_max(~min_price_key, 0));
        for (int index = threadIdx.x; index < point_count; index += THREADS) targets[index].w -= min_price;
        __syncthreads();

        double cost_sum = 0;
        double regret_sum = 0;
        double total_sum = 0;
        for (int index = get_warp_index(); index < point_count; index += WARP_COUNT) {
            float best_total = find_best_target(a, owners[index], targets, point_count).best_total;
            float cost = compute_cost(load_point(a, owners[index]), targets[index]);
            float regret = cost + targets[index].w - best_total;
            if (get_lane_index() == 0) regrets[index] = regret;
            cost_sum += cost;
            regret_sum += regret;
            total_sum += best_total;
        }
        double min_step = PRICE_RESOLUTION * sum_over_warps(total_sum) / point_count;
        double mean_cost = sum_over_warps(cost_sum) / point_count;
        lower_bound = fmax(lower_bound, mean_cost - sum_over_warps(regret_sum) / point_count);
        double excess = mean_cost - lower_bound;
        double max_excess = tolerance * lower_bound;
        if (!(excess > fmax(max_excess, 0.0)) || step < min_step || phase == MAX_PHASES - 1) break;
        step *= fmin(fmax(TARGET_TOLERANCE_FRACTION * max_excess / excess, MIN_STEP_RATIO), MAX_STEP_RATIO);

        if (get_warp_index() == 0) {
            int new_count = 0;
            for (int start = 0; start < point_count; start += WARP_SIZE) {
                int index = start + get_lane_index();
                bool must_rebid = index < point_count && regrets[index] > step;
                new_count = push_bidders(bidders, new_count, must_rebid ? owners[index] : UNASSIGNED);
                if (must_rebid) owners[index] = UNASSIGNED;
            }
            if (get_lane_index() == 0) shared_bidder_count = new_count;
        }
        __syncthreads();
        bidder_count = shared_bidder_count;
    }
    for (int index = threadIdx.x; index < point_count; index += THREADS) matching[owners[index]] = index;
    for (int index = point_count + threadIdx.x; index < padded_count; index += THREADS) matching[index] = 0;
}
