"""Replay buffers that take any nest of specs."""

from tfrl.buffers._prioritized import PrioritizedReplayBuffer
from tfrl.buffers._uniform import BufferInfo, TFUniformReplayBuffer

__all__ = ["BufferInfo", "PrioritizedReplayBuffer", "TFUniformReplayBuffer"]
