"""The devices and workers that train one agent together. Only this module talks to `tf.distribute`.

Weights, optimisers and normalisers are mirrored. Everything else is one worker's own, on its first device.
Programs are traced outside the strategy's scope, where a read takes the first copy and a write reaches all.
"""

import contextlib
import functools
import io
import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.internal.aliases import Array
from tfrl.internal.runtime.compiled import bucket
from tfrl.internal.runtime.programs import outside_strategy

_STRATEGIES = (
    tf.distribute.MirroredStrategy,
    tf.distribute.MultiWorkerMirroredStrategy,
    tf.distribute.OneDeviceStrategy,
)

_KEYS = 2**30  # A strategy numbers its own groups and all-reduces from 1.


class Workers:
    """A strategy's workers, or a single one without it. All must make the calls that exchange values, in one order.

    Attributes:
        devices: This worker's devices, if there is a strategy.
        count: The number of workers.
        index: This worker's number. The chief is 0.
    """

    def __init__(self, strategy: Any = None) -> None:
        self.strategy, self.count, self.index = strategy, 1, 0
        self.devices: Sequence[str] = ()
        if strategy is None:
            return
        if not isinstance(strategy, _STRATEGIES):
            raise ValueError(
                f"tfrl takes MirroredStrategy and MultiWorkerMirroredStrategy, but not {type(strategy).__name__}."
            )
        self.devices = strategy.extended.worker_devices
        self.count = strategy.num_replicas_in_sync // len(self.devices)
        ids = strategy.experimental_distribute_values_from_function(lambda replica: replica.replica_id_in_sync_group)
        self.index = strategy.experimental_local_results(ids)[0] // len(self.devices)
        with outside_strategy(), tf.device(self.devices[0]):
            self._turn = tf.Variable(0, dtype=tf.int64, trainable=False)

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def on_each_device(self, function: Callable[[int], Any]) -> Sequence[Any]:
        """The results of `function(i)` on each device i of this worker, where it sees that device's variables."""
        numbers = self.strategy.experimental_distribute_values_from_function(
            lambda replica: replica.replica_id_in_sync_group % len(self.devices)
        )
        return self.strategy.experimental_local_results(self.strategy.run(function, (numbers,)))

    def sum(self, parts: Sequence[tf.Tensor]) -> tf.Tensor:
        """From a tensor for each device of this worker, the sum over all devices of all workers."""
        with tf.device(self.devices[0]):
            total = tf.add_n(parts)
        return total if self.count == 1 else self._all_reduce(total)

    def stack(self, value: tf.Tensor) -> tf.Tensor:
        """Every worker's `value`, `[workers, ...]`. Their shapes must be the same."""
        if self.count == 1:
            return value[None]
        blank = tf.zeros_like(value)
        return self._all_reduce(tf.stack([value if worker == self.index else blank for worker in range(self.count)]))

    def poll(self, value: Any) -> list[Any]:
        """Every worker's `value`, which JSON must be able to hold. Eager only."""
        return [value] if self.count == 1 else list(map(json.loads, self._exchange(json.dumps(value).encode())))

    def collect(self, arrays: Sequence[Array]) -> list[list[np.ndarray]]:
        """Every worker's `arrays`, whose shapes may differ. Eager only."""
        np.savez(file := io.BytesIO(), *arrays)
        return [list(np.load(io.BytesIO(data)).values()) for data in self._exchange(file.getvalue())]

    def all_or_none(self) -> contextlib.AbstractContextManager[None]:
        """A context that raises one worker's eager error on all workers, so that none waits for it forever."""
        return self._sharing_refusals() if self.count > 1 and tf.executing_eagerly() else contextlib.nullcontext()

    @contextlib.contextmanager
    def _sharing_refusals(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, OSError, FloatingPointError) as error:
            self.poll(str(error))
            raise
        for worker, refusal in enumerate(self.poll(None)):
            if refusal is not None:
                raise ValueError(f"On worker {worker}: {refusal}")

    def _exchange(self, data: bytes) -> list[bytes]:
        sizes = self.stack(tf.constant(len(data), tf.int64)).numpy()
        words = np.frombuffer(data.ljust(bucket(max(int(sizes.max()), 8)), b"\0"), np.int64)
        return [row.tobytes()[:size] for row, size in zip(self.stack(tf.constant(words)).numpy(), sizes, strict=True)]

    def _all_reduce(self, value: tf.Tensor) -> tf.Tensor:
        """Sums over workers. Calls are matched by instance key and loop iteration, so all workers must loop equally.

        A strategy's own all-reduce takes a new key from Python at each call, which a branch or a `Program` can't do.
        Here the key follows from the shape, and a variable keeps the calls in order.
        """
        key = _KEYS + zlib.crc32(repr((value.dtype.name, value.shape.as_list())).encode()) % _KEYS
        with tf.control_dependencies([self._turn.assign_add(1)]), tf.device("CPU:0"):
            total = tf.raw_ops.CollectiveReduceV2(
                input=value,
                group_size=self.count,
                group_key=_KEYS,
                instance_key=key,
                ordering_token=[],
                merge_op="Add",
                final_op="Id",
            )
        with tf.control_dependencies([total]):
            self._turn.assign_add(1)
        return tf.ensure_shape(total, value.shape)


_workers_of = functools.cache(Workers)


def current_workers() -> Workers:
    """The workers of the strategy in whose scope this is called."""
    return _workers_of(tf.distribute.get_strategy() if tf.distribute.has_strategy() else None)


def joining(method: Callable[..., Any], *batch: Any) -> Any:
    """Calls `method` once on a worker's whole batch, which may be spread over its devices, as in `strategy.run`."""

    def on_whole(strategy: Any, spread: Any) -> Any:
        return method(
            *tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *strategy.experimental_local_results(spread))
        )

    if tf.distribute.has_strategy() and not tf.distribute.in_cross_replica_context():
        return tf.distribute.get_replica_context().merge_call(on_whole, (batch,))
    return method(*batch)
