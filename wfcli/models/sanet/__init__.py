"""SA-Net: Point Cloud Completion by Skip-attention Network with Hierarchical Folding (Wen et al., 2020).

Equation numbers are the paper's; docs/papers.md lists where we depart from it.
"""
