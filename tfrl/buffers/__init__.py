"""Replay buffers that take any nest of specs, and the samplers that draw an agent's batches."""

from tfrl.buffers._hindsight import HindsightSampler
from tfrl.buffers._prioritized import PrioritizedReplayBuffer
from tfrl.buffers._uniform import BufferInfo, TFUniformReplayBuffer
from tfrl.buffers.replay import ReplayMemory, Sample
from tfrl.buffers.samplers import NStepSampler, PrioritizedSampler, Sampler, UniformSampler

__all__ = [
    "BufferInfo",
    "HindsightSampler",
    "NStepSampler",
    "PrioritizedReplayBuffer",
    "PrioritizedSampler",
    "ReplayMemory",
    "Sample",
    "Sampler",
    "TFUniformReplayBuffer",
    "UniformSampler",
]
