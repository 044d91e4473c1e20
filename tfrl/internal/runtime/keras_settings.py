"""Shields tfrl from Keras's global settings. A package that uses Keras imports this first."""

import contextlib
import threading
from collections.abc import Iterator

_BACKEND = (
    "tfrl needs Keras's TensorFlow backend, but Keras is set to {}. Set the environment variable "
    "KERAS_BACKEND=tensorflow before Python starts. It wins over the backend in ~/.keras/keras.json."
)

try:
    import keras
except ModuleNotFoundError as error:
    if error.name not in ("jax", "torch", "openvino"):
        raise
    raise ModuleNotFoundError(_BACKEND.format(f"one that needs {error.name}, which isn't installed")) from None

_SETTINGS = threading.RLock()


@contextlib.contextmanager
def float32_by_default() -> Iterator[None]:
    """Layers and optimisers made inside are float32, unless they are given a `dtype`. It is also a decorator."""
    if (backend := keras.config.backend()) != "tensorflow":
        raise ValueError(_BACKEND.format(repr(backend)))
    with _SETTINGS:
        floatx, policy = keras.config.floatx(), keras.config.dtype_policy()
        keras.config.set_floatx("float32")
        keras.config.set_dtype_policy("float32")
        try:
            yield
        finally:
            keras.config.set_floatx(floatx)
            keras.config.set_dtype_policy(policy)
