"""A pytest plugin that makes the scene of gsplat's tests, which its source package lacks.

The scene is a seeded cloud of points, with three cameras that look at it.
"""

from pathlib import Path

import numpy as np

POINTS, WIDTH, HEIGHT, FOCAL_LENGTH = 3000, 160, 96, 120


def pytest_configure():
    random = np.random.default_rng(0)
    views = np.tile(np.eye(4), (3, 1, 1))
    views[:, :3, 3] = [[0, 0, 5], [0.5, 0, 5.5], [0, -0.5, 6]]
    camera = [[FOCAL_LENGTH, 0, WIDTH / 2], [0, FOCAL_LENGTH, HEIGHT / 2], [0, 0, 1]]
    Path("assets").mkdir(exist_ok=True)
    np.savez(
        "assets/test_garden.npz",
        width=WIDTH,
        height=HEIGHT,
        viewmats=views,
        Ks=np.tile(camera, (3, 1, 1)),
        means3d=random.uniform(-2, 2, (POINTS, 3)),
        colors=random.integers(256, size=(POINTS, 3)),
    )
