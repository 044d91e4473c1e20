"""Random specs and random operations, on a buffer and on a plain Python list."""

import numpy as np
import pytest
import tensorflow as tf

from tfrl.buffers import TFUniformReplayBuffer

DTYPES = [tf.float32, tf.float64, tf.float16, tf.int32, tf.int64, tf.int8, tf.uint8, tf.uint32, tf.bool, tf.string]


def random_spec(rng, dtype):
    def leaf(dtype):
        return tf.TensorSpec(rng.integers(1, 4, rng.integers(3)), dtype)

    return {"z": (leaf(dtype), ()), "empty": {}, "a": [leaf(DTYPES[rng.integers(9)]), {"x": leaf(tf.int64)}]}


def random_leaf(rng, spec, outer):
    numbers = rng.integers(0, 2 if spec.dtype == tf.bool else 100, (*outer, *spec.shape))
    return np.asarray(numbers).astype(bytes if spec.dtype == tf.string else spec.dtype.as_numpy_dtype)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(DTYPES)))
def test_behaves_like_a_list(seed):
    rng = np.random.default_rng(seed)
    spec = random_spec(rng, DTYPES[seed])
    specs = tf.nest.flatten(spec)
    rows, length = int(rng.integers(1, 4)), int(rng.integers(1, 7))
    buffer = TFUniformReplayBuffer(spec, rows, length, seed=seed)
    held = []  # A step is a list with each row's item, and an item is a list of leaves.
    named = {}  # Every id seen so far, with its item.

    for operation in rng.choice(["step", "steps", "sample", "clear"], 40, p=[0.3, 0.25, 0.38, 0.07]):
        if operation == "clear":
            buffer.clear()
            held = []
        elif operation == "sample" and held:
            window = int(rng.integers(1, len(held) + 1))
            items, info = buffer.get_next(4, window)
            runs = [[s[r] for s in held[t : t + window]] for r in range(rows) for t in range(len(held) - window + 1)]
            np.testing.assert_allclose(info.probabilities, 1 / len(runs), rtol=1e-6)
            leaves = [leaf.numpy().tolist() for leaf in tf.nest.flatten(items)]
            for i, ids in enumerate(info.ids.numpy().tolist()):
                run = [[leaf[i][t] for leaf in leaves] for t in range(window)]
                assert run in runs
                assert [named.setdefault(id_, item) for id_, item in zip(ids, run, strict=True)] == run
        elif operation != "sample":
            count = 1 if operation == "step" else int(rng.integers(0, 2 * length + 1))
            leaves = [random_leaf(rng, leaf, (rows, count)) for leaf in specs]
            lists = [leaf.tolist() for leaf in leaves]
            held = (held + [[[leaf[r][t] for leaf in lists] for r in range(rows)] for t in range(count)])[-length:]
            if operation == "step":
                leaves = [leaf[0, 0] if rows == 1 and seed % 2 else leaf[:, 0] for leaf in leaves]
            items = tf.nest.pack_sequence_as(spec, leaves)
            buffer.add_batch({"a": items["a"], "z": items["z"][:1]})  # Another order, and no empty branches.

        assert buffer.num_frames() == rows * len(held) <= buffer.capacity == rows * length
        for i, leaf in enumerate(tf.nest.flatten(buffer.gather_all())):
            assert leaf.dtype == specs[i].dtype
            assert leaf.numpy().tolist() == [[s[r][i] for s in held] for r in range(rows)]
