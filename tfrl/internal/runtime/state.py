"""Named state: the variables of an agent, under their names in a save.

Each part of an agent lists its own state in `named_state`, under names that it chooses. Those names are part of the
save format and attribute names are not, so code can be renamed. Only a user's own objects are saved by attribute name.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

# From a name to a variable, a `View`, a Keras layer, a part with a `named_state`, or a dict or a list of those.
State: TypeAlias = dict[str, object]


class View(NamedTuple):
    """A part of a variable that is saved under a name of its own, such as the filled rows of a buffer."""

    shape: tf.TensorShape
    dtype: tf.DType
    read_value: Callable[[], tf.Tensor]
    assign: Callable[[np.ndarray], object]


class BufferContents(tf.Module):
    """The base of the parts that `save(buffer=False)` leaves out."""
