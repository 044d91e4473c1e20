"""Ids have one code, however they are given, on the host and in a graph."""

import pickle

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfrl
from tfrl.specs import IdSpec, ids
from tfrl.specs.serialization import from_plain, to_plain
from tfrl.tables.ids import members
from tfrl.tables.items import items_in_frame

WHOLE = [0, 17, -3, 10**18, 2**63 - 1, 9223372036854775799, -(2**63) + 1]
OTHERS = ["007", "-0", "1.0", "+1", " 1", "9223372036854775808", "१२", "u17", "café", "NA"]


def test_a_whole_number_is_its_own_code_as_text_too():
    for given in (WHOLE, np.array(WHOLE), list(map(str, WHOLE)), [str(x).encode() for x in WHOLE]):
        assert ids.codes_of(given).tolist() == WHOLE
    assert ids.codes_of([17.0, np.nan, None, "", pd.NA]).tolist() == [17, *[ids.NO_ID] * 4]
    assert len({*ids.codes_of(OTHERS), *WHOLE, 1, 7}) == len(OTHERS) + len(WHOLE) + 2


def test_a_graph_gives_the_same_codes_and_saves_can_rely_on_them():
    texts = [*map(str, WHOLE), *OTHERS, ""]
    np.testing.assert_array_equal(tf.function(ids.code_ops)(tf.constant(texts)), ids.codes_of(texts))
    fingerprint = int.from_bytes(tf.fingerprint(["u17"]).numpy().tobytes(), "little")  # TensorFlow keeps this fixed.
    assert ids.codes_of(["u17"]).tolist() == [fingerprint % (2**63 - 1)]


@pytest.mark.parametrize("value", [0.5, 2.0**60, np.inf, {"a": 1}])
def test_refuses_what_is_no_id(value):
    with pytest.raises(ValueError, match="an id is text, or a whole number"):
        ids.codes_of([value])


def test_a_list_is_a_set():
    lists = ids.as_lists([[3, "1", 3], [], ("", 3), np.array([3, 2]), {9}])
    assert [x.tolist() for x in ids.list_codes(lists)] == [[1, 3], [], [3], [2, 3], [9]]


@pytest.mark.parametrize(
    "text",
    [
        '["a", "b7"]',
        "['a', 'b7']",
        "['a' 'b7']",
        "[np.str_('a'), np.str_('b7')]",
        "{a,b7}",
        "a | b7",
        "a b7",
        "a, b7",
        "a;b7",
    ],
)
def test_lists_as_people_write_them(text):
    assert members(text) == ["a", "b7"]


def test_lists_keep_odd_names_and_refuse_a_shortened_one():
    assert members("red shoe|a, b") == members('["red shoe", "a, b"]') == ["red shoe", "a, b"]
    assert members(str(["it's", 'a "b"'])) == ["it's", 'a "b"'] and members("[1, 2]") == members("[1 2]") == ["1", "2"]
    assert members("[]") == members("NA") == []
    with pytest.raises(ValueError, match="cut short"):
        members(str(np.arange(2000)))


def test_specs_come_back_from_plain_data_and_from_a_pickle():
    frame = pd.DataFrame(
        {"price": [1.5, None], "kind": ["a", None], "tags": [["x"], []], "vector": [[1, 2], [3, 4]]}, [7, 9]
    )
    for copy in (lambda spec: from_plain(to_plain(spec)), lambda spec: pickle.loads(pickle.dumps(spec))):
        spec = copy(IdSpec(True, dtype=tf.int64, columns=["q"]))
        assert (spec.many, spec.dtype, spec.columns) == (True, tf.int64, ("q",))
        table = copy(items_in_frame(frame)).to_frame()
        assert (
            table.index.tolist() == [7, 9] and table.kind.tolist() == ["a", ""] and table.tags.tolist() == [("x",), ()]
        )
        np.testing.assert_array_equal(
            np.column_stack([table.price, table.vector.tolist()]), [[1.5, 1, 2], [np.nan, 3, 4]]
        )


def test_a_buffer_keeps_ids_in_their_specs_dtype_and_refuses_lists():
    buffer = tfrl.buffers.TFUniformReplayBuffer({"text": IdSpec(), "number": IdSpec(dtype=tf.int64)}, 2, 1)
    buffer.add_batch({"text": np.array([7, 8]), "number": ["7", "8"]})
    assert {name: x.numpy().ravel().tolist() for name, x in buffer.gather_all().items()} == {
        "text": [b"7", b"8"],
        "number": [7, 8],
    }
    with pytest.raises(TypeError, match="can't hold lists of ids"):
        tfrl.buffers.TFUniformReplayBuffer(IdSpec(many=True))
