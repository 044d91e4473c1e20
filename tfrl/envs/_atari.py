"""Atari games, with the standard preprocessing."""

from typing import Any

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from tfrl.internal.checks import count
from tfrl.internal.extras import require_extra

_PREPROCESSING = ("noop_max", "frame_skip", "screen_size", "terminal_on_life_loss")


def make_atari(name: str, /, **kwargs: Any) -> gymnasium.Env:
    """The last `frame_stack` grey 84 x 84 frames. A step repeats its action 4 times, and pools 2 screens.

    With an `obs_type` other than "grayscale", it is the game as it is.
    """
    for module in ("ale_py", "cv2"):
        require_extra(module, "atari", name)
    if kwargs.get("obs_type", "grayscale") != "grayscale":
        return gymnasium.make(name, **kwargs)
    frame_stack = count("frame_stack", kwargs.pop("frame_stack", 4))
    preprocessing = {key: kwargs.pop(key) for key in _PREPROCESSING if key in kwargs}
    if "frameskip" in kwargs:  # Or the game would skip frames too, besides the wrapper.
        preprocessing["frame_skip"] = count("frameskip", kwargs.pop("frameskip"))
    limit = kwargs.pop("max_episode_steps", None)  # In the agent's steps, not in frames.
    game = gymnasium.make(name, **{"obs_type": "grayscale", **kwargs}, frameskip=1)
    env = FrameStackObservation(AtariPreprocessing(game, **preprocessing), frame_stack)
    return env if limit is None else gymnasium.wrappers.TimeLimit(env, limit)
