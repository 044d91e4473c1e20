import keras
import numpy as np
import pytest
import tensorflow as tf

from tfrl.learners.optimizers import FlatAdam, KerasOptimizer, make_optimizer


def weights(dtype="float32"):
    rng = np.random.default_rng(0)
    made = [keras.Variable(rng.normal(size=shape), dtype=dtype) for shape in [(3, 2), (100, 90), (), (4,), (9000,)]]
    made[3].constraint = keras.constraints.NonNeg()
    return made


@pytest.mark.parametrize(("jit_compile", "beta_1"), [(True, 0.9), (False, 0.5)])
def test_the_flat_form_takes_the_steps_of_kerass_adam(jit_compile, beta_1):
    ours, theirs, rng = weights(), weights(), np.random.default_rng(1)
    flat, reference = make_optimizer("adam", lambda: tf.constant(0.1), ours, beta_1), keras.optimizers.Adam(0.1, beta_1)
    step = tf.function(lambda gradients, number: flat.apply(flat.arrange(gradients), number), jit_compile=jit_compile)
    for number in range(1, 6):
        gradients = [tf.constant(rng.normal(size=x.shape) * 10.0 ** -rng.integers(7), tf.float32) for x in ours]
        step(gradients, tf.constant(number, tf.int64))
        reference.apply(gradients, theirs)
    assert isinstance(flat, FlatAdam) and len(flat.state) == 6
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), atol=1e-5)


def test_other_precisions_and_settings_are_left_to_keras():
    for optimizer, variables in [("adam", weights("float64")), (keras.optimizers.Adam(beta_1=0.5), weights())]:
        assert isinstance(make_optimizer(optimizer, lambda: tf.constant(0.1), variables, 0.9), KerasOptimizer)
