"""Figures printed in the two papers, in their tables' units. None of them was measured by wf.

Zhang et al., "WalkFormer: Point Cloud Completion via Guided Walks" (2024), and
Wen et al., "Point Cloud Completion by Skip-attention Network with Hierarchical Folding" (2020).
"""

from dataclasses import dataclass

from wfcli.evaluation.report.scores import Row

HEADINGS = ("mean", "airplane", "cabinet", "car", "chair", "lamp", "sofa", "table", "watercraft")


@dataclass(frozen=True)
class PublishedTable:
    metric: str
    multiplier: int
    source: str
    note: str
    text: str  # one method per line, with its scores in the order of HEADINGS

    def to_json(self) -> Row:
        lines = (line.split() for line in self.text.strip().splitlines())
        rows = {name: dict(zip(HEADINGS, map(float, scores), strict=False)) for name, *scores in lines}
        metadata = {"metric": self.metric, "multiplier": self.multiplier, "source": self.source}
        return metadata | {"note": self.note, "rows": rows}


_EMD_NOTE = "The paper does not give its EMD settings, so these compare only roughly."
_COMPLETION3D = [
    PublishedTable(
        "cd_l2",
        10_000,
        "WalkFormer, Table 1",
        "The first six rows are from the closed test server. The last two seem to be from validation, "
        "and may be of clouds shrunk by 0.85.",
        """
        TopNet     14.25 7.32 18.77 12.88 19.82 14.60 16.29 14.89 8.82
        PMP-Net     9.23 3.99 14.70  8.55 10.21  9.27 12.43  8.51 5.77
        CRN         9.21 3.38 13.17  8.31 10.62 10.00 12.86  9.16 5.80
        VRC         8.12 3.94 10.93  6.44  9.32  8.32 11.35  8.60 5.78
        PMP-Net++   7.97 3.25 12.25  7.62  8.71  7.64 11.6   7.06 5.38
        Snowflake   7.60 3.48 11.09  6.90  8.75  8.42 10.15  6.46 5.32
        SeedFormer  6.97 2.81 10.87  5.54  7.90  7.18 10.46  6.75 4.32
        WalkFormer  6.59 2.63  9.51  6.03  7.33  6.56  9.48  7.01 4.17
        """,
    ),
    PublishedTable(
        "emd",
        100,
        "WalkFormer, Table 2",
        _EMD_NOTE,
        """
        TopNet     4.00 2.34 4.47 5.10 4.25 4.33 4.35 4.19 3.02
        PMP-Net    3.50 1.85 4.73 4.24 3.63 2.86 4.24 3.77 2.69
        CRN        3.46 1.96 4.43 3.15 3.91 3.87 3.64 4.14 2.58
        VRC        3.24 1.79 4.39 3.26 3.33 3.25 3.52 3.94 2.44
        PMP-Net++  3.32 1.83 4.78 3.84 3.38 2.74 3.81 3.60 2.59
        Snowflake  2.99 1.57 4.20 3.23 3.08 2.77 3.44 3.29 2.38
        SeedFormer 2.86 1.55 4.28 2.79 2.94 2.58 3.17 3.44 2.16
        WalkFormer 2.75 1.46 3.71 3.02 2.87 2.40 3.13 3.35 2.09
        """,
    ),
]
_PCN = [
    PublishedTable(
        "cd_l1",
        1000,
        "WalkFormer, Table 3",
        "PCN's class figures are left out: as printed, they do not average to its mean.",
        """
        TopNet     12.15 7.61 13.31 10.09 13.82 14.44 14.78 11.22 11.12
        PCN         9.64
        PMP-Net     8.66 5.50 11.10  9.62  9.47  6.89 10.74  8.77  7.19
        VRC         8.17 4.78  9.96  8.52  9.14  7.42 10.82  7.24  7.49
        PMP-Net++   7.56 4.39  9.96  8.53  8.09  6.06  9.82  7.17  6.52
        Snowflake   7.21 4.29  9.16  8.08  7.89  6.07  9.23  6.55  6.40
        SeedFormer  6.74 3.85  9.05  8.06  7.06  5.21  8.85  6.05  5.85
        WalkFormer  6.79 3.73  9.17  8.26  7.28  5.35  8.69  6.12  5.74
        """,
    ),
    PublishedTable(
        "emd",
        100,
        "WalkFormer, Table 4",
        _EMD_NOTE,
        """
        TopNet     3.04 1.93 3.02 3.20 2.97 3.65 3.54 2.41 3.64
        PCN        2.99 2.36 2.98 3.17 3.19 3.78 3.06 2.11 3.34
        PMP-Net    2.77 1.74 2.31 3.13 3.42 3.44 3.22 1.89 3.02
        VRC        2.27 1.59 2.05 2.88 2.56 2.57 2.49 1.74 2.32
        PMP-Net++  2.42 1.70 2.21 2.87 2.93 2.71 2.40 1.79 2.75
        Snowflake  2.20 1.79 2.04 2.67 2.40 1.98 2.86 1.86 2.01
        SeedFormer 2.14 1.40 2.70 2.64 2.08 1.50 3.19 1.64 1.98
        WalkFormer 2.12 1.64 2.26 2.93 2.02 2.24 2.30 1.75 1.89
        """,
    ),
]
_SPARSE_PCN = [
    PublishedTable(
        "cd_l2",
        10_000,
        "SA-Net, Table 1",
        "SA-Net rendered its own partial clouds, so these compare only roughly.",
        """
        AtlasNet   17.69 10.37 23.4  13.41 24.16 20.24 20.82 17.52 11.62
        PCN        14.72  8.09 18.32 10.53 19.33 18.52 16.44 16.34 10.21
        FoldingNet 16.48 11.18 20.15 13.25 21.48 18.19 19.09 17.8  10.69
        TopNet      9.72  5.5  12.02  8.9  12.56  9.54 12.2   9.57  7.51
        SA-Net      7.74  2.18  9.11  5.56  8.94  9.98  7.83  9.94  7.23
        """,
    )
]
_KITTI = [
    PublishedTable(
        "fidelity",
        1000,
        "WalkFormer, Table 5",
        "A method that copies its input into its output scores 0.",
        "PCN 2.235\nGRNet 0.816\nPoinTr 0.000\nSeedFormer 0.151\nWalkFormer 0.094",
    ),
    PublishedTable(
        "mmd",
        1000,
        "WalkFormer, Table 5",
        "PoinTr's script mirrors references at random, so its figure varies between runs.",
        "PCN 1.366\nGRNet 0.568\nPoinTr 0.526\nSeedFormer 0.516\nWalkFormer 0.503",
    ),
]
# By dataset, split and point count.
PUBLISHED = {
    ("completion3d", "val", 2048): _COMPLETION3D,
    ("pcn", "test", 16384): _PCN,
    ("pcn", "test", 2048): _SPARSE_PCN,
    ("kitti", "test", 16384): _KITTI,
}
_PARTS_NOTE = "The papers score 2,048 points drawn from each shape, and wf all of them."
# By dataset and the model's output.
PUBLISHED_LABELLED = {
    ("shapenetpart", "labels"): [
        PublishedTable(
            "piou",
            100,
            "SA-Net, Table 6",
            _PARTS_NOTE,
            "PointNet++ 85.1\nSA-Net-seg 85.7\nPointCNN 86.1",
        ),
        PublishedTable(
            "mpiou", 100, "SA-Net, Table 6", "", "PointNet++ 81.9\nSA-Net-seg 83.0\nPointCNN 84.6"
        ),
    ],
    ("modelnet40", "code"): [
        PublishedTable(
            "accuracy",
            100,
            "SA-Net, Table 7",
            "These all learn their codes without labels. The paper does not give its SVM's settings.",
            "LGAN 87.3\nFoldingNet 88.4\nMAP-VAE 90.2\nL2G 90.6\nSA-Net-cls 90.6",
        )
    ],
}
