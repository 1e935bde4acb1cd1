"""WalkFormer: Point Cloud Completion via Guided Walks (Zhang et al., 2024).

Each step encodes the cloud, picks half of its points, sends a walk out from each, and moves those
points. Equation numbers are the paper's; docs/papers.md lists where we depart from it.
"""

from wfcli.models.walkformer.config import WalkFormerConfig
from wfcli.models.walkformer.model import Stage, WalkFormer
from wfcli.models.walkformer.walks import similarity_sampling

__all__ = ["Stage", "WalkFormer", "WalkFormerConfig", "similarity_sampling"]
