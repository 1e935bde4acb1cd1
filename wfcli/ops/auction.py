"""The epsilon-scaling schedule of the EMD auction, which both back ends follow.

Each point of `a` bids for the point of `b` with the lowest distance plus price, and raises that price by
its margin over the second lowest plus `step`. Once every point is assigned, the prices give a lower bound on
the exact cost (linear programming duality). If the matching is not provably within `tolerance`, `step`
shrinks and the points whose regret exceeds it bid again.

Each constant also becomes a macro of the same name in cuda/emd.cu.
"""

# The initial step, as a fraction of the mean nearest-neighbour distance.
INITIAL_STEP_FRACTION = 0.5
# In the first phase, the step doubles after this many bids per point, until every point is assigned.
BIDS_PER_DOUBLING = 6
# The initial step for identical clouds. Coordinates are at most about 1.
MIN_STEP = 1e-12
# The margin is clamped to this many steps. Otherwise an outlier sets a price that absorbs the others' digits.
MAX_MARGIN_STEPS = 64
# The next step aims at this fraction of the tolerance.
TARGET_TOLERANCE_FRACTION = 0.8
# The range of the ratio of the next step to the current one.
MIN_STEP_RATIO = 0.25
MAX_STEP_RATIO = 0.7
# A step below this fraction of a price is lost in float32 rounding.
PRICE_RESOLUTION = 2.4e-7
MAX_PHASES = 64
