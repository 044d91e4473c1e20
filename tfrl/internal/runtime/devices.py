"""Device placement, device memory and GPU precision."""

import contextlib
import functools
import threading
from collections.abc import Iterator

import tensorflow as tf

from tfrl.internal.memory import require_memory
from tfrl.internal.runtime.programs import device_memory, outside_strategy


@contextlib.contextmanager
def where_xla_runs() -> Iterator[None]:
    """A context or decorator that uses the default device or, if that has no XLA (Apple's GPUs), the CPU."""
    if not tf.compat.v1.executing_eagerly_outside_functions():
        raise RuntimeError("tfrl needs eager execution. Don't call tf.compat.v1.disable_eager_execution.")
    with tf.device("CPU:0") if _accelerator() and not _has_xla(current_device()) else contextlib.nullcontext():
        yield


def current_device() -> str:
    """The full name of the device on which a new variable would be placed."""
    with tf.init_scope(), outside_strategy():
        return str(tf.Variable(0.0).device)


def require_device_memory(what: str, size: float, remedy: str) -> None:
    """Raises a `ValueError` if variables of that many bytes wouldn't fit on the current device."""
    free = device_memory(current_device()) if _accelerator() else None
    require_memory(what, size, remedy, gpu=free)


def without_tf32() -> contextlib.AbstractContextManager[None]:
    """A context in which a GPU multiplies in full float32.

    TF32 rounds to 10 bits, differently for each batch size, so `log_prob` would reject a policy's own actions.
    """
    return _PRECISION if _accelerator() else contextlib.nullcontext()


class _Precision:
    """The setting is the whole process's, so the first thread in changes it, and the last one out puts it back."""

    def __init__(self) -> None:
        self.call_lock, self._inside, self._usual = threading.Lock(), 0, True

    def __enter__(self) -> None:
        with self.call_lock:
            if not self._inside:
                self._usual = tf.config.experimental.tensor_float_32_execution_enabled()
                tf.config.experimental.enable_tensor_float_32_execution(False)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self.call_lock:
            self._inside -= 1
            if not self._inside:
                tf.config.experimental.enable_tensor_float_32_execution(self._usual)


_PRECISION = _Precision()


@functools.cache
def _accelerator() -> bool:
    return any(device.device_type != "CPU" for device in tf.config.list_logical_devices())


@functools.cache
def _has_xla(device: str) -> bool:
    try:
        with tf.init_scope(), outside_strategy(), tf.device(device):
            tf.function(tf.exp, jit_compile=True, autograph=False)(tf.ones(())).numpy()
    except tf.errors.OpError:
        return False
    return True
