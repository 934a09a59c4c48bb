from dataclasses import dataclass

import numpy as np
import pytest
from dask.task_spec import DataNode
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

from popscale.engine import checkpoint, resources
from popscale.engine.checkpoint import Checkpoints
from popscale.engine.executor import Threads
from popscale.engine.grid import ALIGNMENT, BLOCK, Grid
from popscale.engine.matrix import COLUMNS, ROWS, BlockMatrix, Piece

VALUES = np.random.default_rng(0).standard_normal((11_000, 2_200), np.float32)


@given(st.integers(1, 10**6), st.integers(1, 10**6), st.integers(1, 500))
def test_blocks_and_bands_tile_the_matrix(rows, columns, patches):
    grid = Grid((rows, columns))
    bands = grid.bands(patches)
    for axis, extents in enumerate(grid.extents):
        assert [extent.start for extent in extents] + [grid.shape[axis]] == [0] + [extent.stop for extent in extents]
        assert all(extent.start % ALIGNMENT == 0 and 0 < extent.stop - extent.start <= BLOCK for extent in extents)
        assert [block for band in bands[axis] for block in band] == list(grid.blocks(axis))
    assert len(bands[0]) * len(bands[1]) >= min(patches, len(grid.blocks(0)) * len(grid.blocks(1)))


def matrix(values, threads=1, room=10**9, folder=None):
    everything = Piece("values", slice(0, len(values)), slice(0, values.shape[1]))
    graph = {"values": DataNode("values", values)}
    executor = Threads(threads, room, folder)
    return BlockMatrix(executor, values.shape, values.nbytes, graph, [everything], lambda p, r, c: p[0][r, c].copy())


@pytest.mark.parametrize("axis", [ROWS, COLUMNS])
def test_a_sweep_gives_the_same_bits_however_it_is_shared_out(axis, tmp_path):
    oriented = VALUES.T if axis else VALUES
    own, other = (np.linspace(1, 2, size, dtype=np.float32) for size in oriented.shape)

    def sweep(**how):
        return matrix(VALUES, **how).sweep(
            axis,
            lambda block, _, theirs: (((block.T if axis else block) * theirs).sum(axis=1),),
            own,
            other,
            finish=lambda sums, mine: (sums[0] * mine,),
        )[0]

    first = sweep()
    np.testing.assert_allclose(first, oriented.astype(float) @ other * own, atol=5e-3)
    for how in ({"threads": 3}, {"threads": 40}, {"threads": 2, "room": 10**7, "folder": tmp_path}):
        np.testing.assert_array_equal(sweep(**how), first)
    assert not list(tmp_path.iterdir())


def test_the_digest_sees_every_value_and_its_place():
    values = VALUES[:2048, :2048]
    changed = values.copy()
    changed[-1, -1] += 1
    digests = [matrix(each).digest() for each in (values, changed, np.roll(values, BLOCK, axis=1))]
    assert len(set(digests)) == 3
    assert matrix(values, threads=4).digest() == digests[0]


@dataclass(frozen=True)
class Count:
    seen: np.ndarray
    done: bool = False


def count_to_five(folder, identity="job", fail_at=None):
    """Returns the result, and the steps that this call took."""
    steps = []

    def step(state):
        if len(state.seen) == fail_at:
            raise KeyboardInterrupt
        steps.append(len(state.seen))
        return Count(np.append(state.seen, len(state.seen)), done=len(state.seen) == 4)

    state = Checkpoints(UPath(folder), lambda: identity).iterate("count", Count, lambda: Count(np.empty(0)), step)
    return state.seen.tolist(), steps


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        count_to_five(tmp_path, fail_at=3)
    return tmp_path


def test_an_iteration_resumes(interrupted):
    assert count_to_five(interrupted) == ([0, 1, 2, 3, 4], [3, 4])


def test_another_job_starts_afresh(interrupted):
    assert count_to_five(interrupted, identity="other")[1] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("damage", ["cut", "pickle"])
def test_a_damaged_or_pickled_checkpoint_is_not_loaded(interrupted, damage):
    (path,) = interrupted.rglob("*.npz")
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:100])
    else:
        np.savez(path, seen=np.array([0, 1, 2], object), done=False)
    assert count_to_five(interrupted)[1] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slurm/job/task", {"slurm/job/memory.max": "1000", "slurm/job/task/memory.max": "max"}),
        ("5:cpu:/x\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "1000", "x/memory.max": "5"}),
    ],
)
def test_cgroup_limits_are_found_above_our_own(tmp_path, membership, files):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(resources.cgroup_limits(tmp_path)) == [1000]


def test_slurm_allocations_are_respected(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "700")
    assert (resources.available_threads(), resources.available_memory()) == (1, 700 * 2**20)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "900")
    assert resources.available_memory() == 900 * 2**20
