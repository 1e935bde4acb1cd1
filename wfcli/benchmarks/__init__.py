"""What `wf bench` times, and its baselines. Importing this must stay cheap: `wf --help` does it."""

# For each `--op`, the function in this package that maps a `harness.BenchmarkConfig` to `harness.Case`s.
OPS = {
    "chamfer": "neighbours.generate_chamfer_cases",
    "knn": "neighbours.generate_knn_cases",
    "ball-query": "neighbours.generate_ball_query_cases",
    "fps": "farthest_point_sampling.generate_cases",
    "emd": "earth_movers_distance.generate_cases",
    "backward": "backward.generate_cases",
    "nss": "network.generate_sampling_cases",
    "model": "network.generate_forward_cases",
    "train": "network.generate_training_cases",
    "io": "files.generate_cases",
    "mesh": "mesh.generate_cases",
}
CLOUDS = ("boxes", "clustered", "flat", "duplicated", "far-apart")
