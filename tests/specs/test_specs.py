import copy
import types

import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfrl
from tfrl.specs import Actions, BoundedTensorSpec, CategoricalSpec, DiscreteSpec, MultiBinarySpec, from_space


class SpecTest(tf.test.TestCase):
    def test_from_space(self):
        space = spaces.Dict(
            box=spaces.Box(np.array([-1.0, 0]), np.array([1.0, 5]), dtype=np.float64),
            pair=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4], start=[0, 1])]),
            bits=spaces.MultiBinary(3),
        )
        expected = {
            "box": BoundedTensorSpec([2], tf.float64, [-1, 0], [1, 5]),
            "pair": (DiscreteSpec([], tf.int64, -1, 1), DiscreteSpec([2], tf.int64, [0, 1], [1, 4])),
            "bits": MultiBinarySpec([3]),
        }
        self.assertEqual(from_space(space), expected)

    def test_a_space_without_a_fixed_shape_is_refused(self):
        with self.assertRaisesRegex(TypeError, "Text"):
            from_space(spaces.Text(5))

    def test_equality_and_copies(self):
        specs = [
            BoundedTensorSpec([], tf.int8, 0, 1),
            BoundedTensorSpec([], tf.int8, 0, 2),
            DiscreteSpec([], tf.int8, 0, 1),
            MultiBinarySpec([]),
            tf.TensorSpec([], tf.int8),
            CategoricalSpec(["a", "b"]),
            CategoricalSpec(["b", "a"]),
        ]
        self.assertAllEqual([[a == copy.deepcopy(b) for a in specs] for b in specs], np.eye(7, dtype=bool))
        self.assertLen(set(specs), 7)

    def test_a_spec_is_an_input_signature(self):
        self.assertIs(tfrl.specs.TensorSpec, tf.TensorSpec)
        double = tf.function(lambda x: 2 * x, input_signature=[BoundedTensorSpec([2], tf.float32, 0, 1)])
        self.assertAllEqual(double([0.5, 1.0]), [1, 2])

    def test_a_tf_agents_spec_keeps_its_bounds(self):
        theirs = types.SimpleNamespace(shape=(), dtype=np.dtype("int32"), minimum=0, maximum=8, name="arm")
        self.assertEqual(Actions(theirs).spec, BoundedTensorSpec([], tf.int32, 0, 8, "arm"))

    def test_bad_specs(self):
        for make, error, message in [
            (lambda: BoundedTensorSpec([], tf.float32, 2, 1), ValueError, "at most maximum"),
            (lambda: BoundedTensorSpec([], tf.float32, np.nan, 1), ValueError, "at most maximum"),
            (lambda: BoundedTensorSpec([2], tf.float32, [0, 0, 0], 1), ValueError, r"minimum has shape \(3,\)"),
            (lambda: BoundedTensorSpec([], tf.uint8, 0, 300), ValueError, "uint8 can't hold"),
            (lambda: DiscreteSpec([], tf.float32, 0, 1), TypeError, "integers"),
            (lambda: CategoricalSpec(["a", 1]), TypeError, "all strings or all integers"),
            (lambda: CategoricalSpec(["a", "a"]), ValueError, "'a' 2 times"),
            (lambda: Actions(tf.TensorSpec([None, 2])), ValueError, "fixed shape"),
            (lambda: Actions(np.zeros(3)), TypeError, "Expected a spec"),
        ]:
            with self.assertRaisesRegex(error, message):
                make()


class ActionsTest(tf.test.TestCase):
    def test_kinds(self):
        largest = np.finfo(np.float32).max
        for spec, kind in [
            (spaces.Box(0, 1, ()), "continuous"),
            (spaces.Box(0, np.inf, (2,)), "unbounded"),
            (spaces.Box(-largest, largest, (2,)), "unbounded"),
            (tf.TensorSpec([2]), "unbounded"),
            (BoundedTensorSpec([], tf.int32, 0, 8), "discrete"),
            (CategoricalSpec(["a"]), "discrete"),
            (spaces.MultiDiscrete([2, 3]), "multi-discrete"),
            (spaces.MultiBinary(2), "multi-discrete"),
        ]:
            self.assertEqual(Actions(spec).kind, kind)

    def test_encode_and_decode(self):
        for spec, given, encoded in [
            (BoundedTensorSpec([1, 2], tf.float64, [[0, -5]], [[10, -1]]), [[[0, -2]]], [[-1, 0.5]]),
            (spaces.Discrete(3, start=-1), [-1, 1], [0, 2]),
            (CategoricalSpec([2**60 + 1, 7]), [7, 2**60 + 1], [1, 0]),
            (CategoricalSpec(["a", "b"]), [b"b", b"a"], [1, 0]),
        ]:
            actions = Actions(spec)
            result = actions.encode(tf.constant(given, actions.spec.dtype))
            self.assertAllEqual(result, encoded)
            self.assertAllEqual(actions.decode(result), given)
