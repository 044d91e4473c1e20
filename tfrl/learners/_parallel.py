"""One batch's gradients, taken in parts on a team's devices and averaged."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrl.internal.runtime.workers import Workers
from tfrl.learners._minimizer import Minimizer, Proposal
from tfrl.specs.nests import map_leaves


def propose_together(
    workers: Workers,
    minimizers: Sequence[Minimizer],
    statistics: Sequence[tf.Variable],
    batch: Any,
    seeds: Sequence[tf.Tensor],
    step: tf.Tensor,
    *,
    jit_compile: bool,
) -> list[Proposal]:
    """The proposals that one device would make from all workers' batches joined. Priorities are for this worker's.

    Each device's part is one XLA call, and a single all-reduce carries everything. It also averages the `statistics`
    that a forward pass changes.
    """
    moving, devices = [variable for variable in statistics if variable.dtype.is_floating], len(workers.devices)
    weight = batch.weight
    rows = tf.size(weight) if weight.shape[0] is None else weight.shape[0]
    edges = [i * rows // devices for i in range(devices + 1)]
    # Weights have a mean of 1, with the rows that don't count at 0, so a worker's say is its number of other rows.
    say = tf.math.count_nonzero(weight, dtype=tf.float32) / tf.cast(rows, tf.float32)
    layout: list[Any] = []

    def part_ops(part: Any, seeds: Sequence[tf.Tensor], step: tf.Tensor, share: tf.Tensor) -> tuple[tf.Tensor, Any]:
        found = [minimizer.propose(part, seed, step) for minimizer, seed in zip(minimizers, seeds, strict=True)]
        layout[:] = [[[p.gradients, p.report] for p in found], [variable.read_value() for variable in moving]]
        return _packed(tf.nest.flatten(layout), share), [proposal.priorities for proposal in found]

    def on_device(i: int) -> tuple[tf.Tensor, Any]:
        start, end = edges[i], edges[i + 1]
        # With fewer rows than devices, a spare device repeats a row that weighs nothing.
        stop = max(end, start + 1) if isinstance(start, int) else tf.maximum(end, start + 1)
        part = type(batch)(*(map_leaves(lambda leaf: leaf[start:stop], field) for field in batch))
        own_seeds = [tf.random.fold_in(seed, i) for seed in seeds]
        call = tf.function(functools.partial(part_ops), jit_compile=jit_compile, autograph=False)
        packed, priorities = call(part, own_seeds, step, say * tf.cast(end - start, tf.float32))
        return packed, [None if errors is None else errors[: end - start] for errors in priorities]

    packed, priorities = zip(*workers.on_each_device(on_device), strict=True)
    means, averaged = tf.nest.pack_sequence_as(layout, _unpacked(workers.sum(packed), tf.nest.flatten(layout)))
    for variable, value in zip(moving, averaged, strict=True):
        variable.assign(value)
    return [
        Proposal(gradients, report, None if parts[0] is None else tf.concat(parts, 0))
        for (gradients, report), parts in zip(means, zip(*priorities, strict=True), strict=True)
    ]


def _packed(tensors: Sequence[tf.Tensor], share: tf.Tensor) -> tf.Tensor:
    """One vector: `share`, and then every entry times it."""
    dtype = tf.float64 if any(tensor.dtype == tf.float64 for tensor in tensors) else tf.float32
    flat = tf.concat([tf.ones([1], dtype), *(tf.cast(tf.reshape(tensor, [-1]), dtype) for tensor in tensors)], 0)
    return tf.where(share > 0, tf.cast(share, dtype) * flat, 0)


def _unpacked(total: tf.Tensor, like: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """From the sum of `_packed` vectors, the weighted means."""
    parts = tf.split(total[1:] / total[0], [tensor.shape.num_elements() for tensor in like])
    return [tf.cast(tf.reshape(part, tensor.shape), tensor.dtype) for part, tensor in zip(parts, like, strict=True)]
