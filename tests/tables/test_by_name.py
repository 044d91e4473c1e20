"""A table means the same to `read`, to a bandit, to the estimators and to an export."""

import copy
import functools
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import tfrl
from tfrl.bandits import BernoulliThompson, LinUCB
from tfrl.logs import from_arrays, read

ROWS = 8  # One size, so that each bandit compiles once.


def customers(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.integers(18, 80, rows), "visits": rng.integers(0, 9, rows)})
    frame["action"], frame["propensity"] = rng.integers(2, size=rows), 0.5
    frame["reward"] = np.where(frame.action, frame.age / 50, frame.visits / 4)
    return frame


def trained(log, spec=None):
    bandit = LinUCB(log.observation_spec if spec is None else spec, log.action_spec, seed=0)
    tfrl.train_offline(bandit, log, progress=False)
    return bandit


CELLS = {
    "age": [31, 45, None, 20],
    "spend": [12.5, None, 1234.75, -0.25],
    "member": [True, False, None],
    "country": ["PT", "NA", None, "Côte d'Ivoire"],
    "zip": [1001, 2**40, 7, None],
    "taste": [[1.0, 2.0], [0.5, None], None],
}
DTYPES = {
    "age": ["float64", "float32", "Int64", "UInt8", "int64[pyarrow]", "object"],
    "spend": ["float64", "float32", "Float64", "double[pyarrow]", "object", "string"],
    "member": ["boolean", "object", "float64", "bool[pyarrow]"],
    "country": ["object", "string", "string[pyarrow]", "category"],
    "zip": ["Int64", "float64", "object", "category", "string"],
    "taste": ["object"],
}
FORMS = {
    "frame": lambda frame: frame,
    "indexed": lambda frame: frame.set_index("spend"),
    "shouting": lambda frame: frame.rename(columns=str.upper),
    "lists": lambda frame: frame.to_dict("list"),
    "series": dict,
    "arrays": lambda frame: {name: column.to_numpy() for name, column in frame.items()},
    "records": lambda frame: frame.to_dict("records"),
    "tuples": lambda frame: list(frame.itertuples()),
    "tuple": lambda frame: tuple(frame.itertuples()),
    "structured": lambda frame: frame.to_records(),
    "arrow": lambda frame: pa.Table.from_pandas(frame),
}
ONE_ROW = [
    lambda frame: frame.iloc[0],
    lambda frame: frame.iloc[0].rename(str.title),
    lambda frame: frame.iloc[0].to_dict(),
    lambda frame: next(frame.itertuples()),
]
FEATURES = [["age", "spend", "member"], list(CELLS), "country", "spend", ["age"], "taste"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """For each choice of features, a bandit that has learnt from all the cells, and its export."""

    @functools.cache
    def serve(number):
        rng = np.random.default_rng(0)
        cells = {name: [values[i] for i in rng.integers(len(values), size=200)] for name, values in CELLS.items()}
        frame = pd.DataFrame(cells).assign(action=rng.integers(3, size=200), reward=rng.normal(size=200))
        log = read(frame, observation=FEATURES[number], categorical="zip")
        bandit = tfrl.bandits.SquareCB(log.observation_spec, log.action_spec, seed=0)
        tfrl.train_offline(bandit, log, progress=False)
        tfrl.export(bandit.policy, path := tmp_path_factory.mktemp("export") / "1")
        return bandit, tf.saved_model.load(path)

    return serve


def as_tensors(cells, names):
    """What a server would make of the cells."""
    texts = {name: ["" if cell is None else str(cell) for cell in cells[name]] for name in ("country", "zip")}
    numbers = {name: np.float32(cells[name]) for name in ("age", "spend", "member")}
    numbers["taste"] = np.float32([cell or [None, None] for cell in cells["taste"]])
    return {name: tf.constant((texts | numbers)[name]) for name in ([names] if isinstance(names, str) else names)}


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(FEATURES)))
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(
    st.fixed_dictionaries(
        {name: st.lists(st.sampled_from(x), min_size=ROWS, max_size=ROWS) for name, x in CELLS.items()}
    ),
    st.fixed_dictionaries({name: st.sampled_from(dtypes) for name, dtypes in DTYPES.items()}),
    st.permutations([*CELLS, "action", "reward"]),
)
def test_any_frame_that_is_read_is_predicted_and_served_as_its_log_is(served, number, cells, dtypes, order):
    bandit, model = served(number)
    frame = pd.DataFrame({name: pd.Series(cells[name], dtype=object).astype(dtypes[name]) for name in CELLS})
    frame = frame.assign(action=0, reward=0.0)[order]
    log = read(frame, like=bandit)
    assert log.observation_spec == bandit.observation_spec
    expected = bandit.predict(log.observations)
    for name, form in FORMS.items():
        np.testing.assert_allclose(bandit.predict(form(frame)), expected, atol=1e-6, err_msg=name)
    for row in ONE_ROW:
        np.testing.assert_allclose(bandit.predict(row(frame)), expected[0], atol=1e-6, strict=True)
    answer = model.signatures["columns"](**as_tensors(cells, FEATURES[number]))
    probabilities = np.exp(bandit.policy.log_prob(log.observations, answer["action"].numpy()))
    np.testing.assert_allclose(answer["probability"], probabilities, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("spec", [None, 2])
def test_columns_go_by_name_in_predictions_estimates_and_saves(spec, tmp_path):
    frame, fresh = customers(), customers(seed=1)
    trained(read(frame, observation=["age", "visits"]), spec).save(tmp_path / "saved")
    bandit = tfrl.load(tmp_path / "saved")
    np.testing.assert_allclose(
        bandit.predict(fresh[["visits", "age"]]), np.c_[fresh.visits / 4, fresh.age / 50], atol=0.02
    )
    np.testing.assert_allclose(bandit.predict([50, 8]), [2, 1], atol=0.02)  # Only a bare array goes by position.

    best = bandit.predict(fresh).argmax(1)
    truth = np.mean((best == fresh.action) / 0.5 * fresh.reward)
    turned = read(fresh, observation=["visits", "age"])
    turned.write(tmp_path / "turned.csv")
    logs = [turned, read(fresh), read(fresh, observation=["visits", "age"], like=bandit), read(tmp_path / "turned.csv")]
    logs += [
        read(tmp_path / "turned.csv", like=bandit),
        read(fresh.assign(os="ios"), observation=["os", "visits", "age"]),
    ]
    logs += [
        from_arrays(fresh[["visits", "age"]], fresh.action, fresh.reward, fresh.propensity, like=x)
        for x in (None, bandit)
    ]
    for log in logs:
        assert tfrl.ope.ImportanceSampling(bandit.greedy_policy).estimate(log).metrics["v_target"] == pytest.approx(
            truth
        )

    others = fresh.rename(columns={"age": "height", "visits": "width"})
    for refused in (
        lambda: bandit.predict(others[["height", "width"]]),
        lambda: bandit.update(others, others.action, others.reward),
        lambda: read(others, observation=["height", "width"], like=bandit),
        lambda: tfrl.ope.ImportanceSampling(bandit.policy).estimate(read(others, observation=["height", "width"])),
        lambda: tfrl.train_offline(bandit, read(others, observation=["height", "width"]), progress=False),
    ):
        with pytest.raises(ValueError, match="made of the columns 'age', 'visits', but the table lacks"):
            refused()
    assert int(bandit.env_steps) == len(frame)


def test_a_vector_without_names_goes_by_position_until_it_learns_from_a_table():
    frame, bandit = customers(), LinUCB(2, 2)
    bandit.update(frame[["age", "visits"]].to_numpy(), frame.action, frame.reward)
    assert bandit.predict(pd.DataFrame({"a": [50], "b": [8]}))[0] == pytest.approx([2, 1], abs=0.02)
    bandit.update(frame[["age", "visits"]], frame.action, frame.reward)
    assert copy.deepcopy(bandit).predict({"visits": 8, "age": 50}) == pytest.approx([2, 1], abs=0.02)
    assert bandit.predict(pd.DataFrame([[50, 8]]))[0] == pytest.approx([2, 1], abs=0.02)


@pytest.mark.slow
def test_a_deep_agent_and_a_table_bandit_go_by_name():
    frame = customers().assign(action=lambda rows: 1 * (rows.age > 50))
    log = read(frame, observation=["age", "visits"])
    agent = tfrl.agents.BC(log.observation_spec, log.action_spec, hidden_sizes=(16,), learning_rate=0.01, seed=0)
    tfrl.train_offline(agent, read(frame, observation=["visits", "age"]), 300, progress=False)
    assert np.mean(agent.policy.act(frame.iloc[:, ::-1]) == frame.action) > 0.95
    assert [agent.policy.act({"visits": 70, "age": 20}), agent.policy.act([70, 3])] == [0, 1]
    with pytest.raises(ValueError, match="doesn't fit the environment"):
        tfrl.evaluate(agent.policy, tfrl.envs.TableBandit.from_labels(frame[["visits", "age"]], frame.action))


def test_objects_are_flattened_in_json_in_a_csv_cell_and_in_serving(tmp_path):
    contexts = [
        {"FromUrl": [{"weather": weather}, {"hour": hour}]} for weather, hour in [("Sunny", 9), ("Rain", 17)] * 4
    ]
    frame = pd.DataFrame({"c": contexts, "action": [0, 0, 1, 1] * 2, "reward": [0, 1, 1, 0] * 2})
    frame.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    (texts := frame.assign(c=frame.c.map(json.dumps))).to_csv(tmp_path / "log.csv", index=False)
    for source in (frame, tmp_path / "log.jsonl", tmp_path / "log.csv"):
        log = read(source, observation="c")
        np.testing.assert_equal(
            log.observations, {"FromUrl.weather": ["Sunny", "Rain"] * 4, "FromUrl.hour": [9, 17] * 4}
        )
    bandit = trained(log)
    for table in (frame, texts, frame.to_dict("records")):
        np.testing.assert_equal(bandit.predict(table), bandit.predict(log.observations))
    np.testing.assert_allclose(bandit.predict({"c": contexts[1]}), bandit.predict(log.observations)[1])


def test_what_pandas_makes_of_a_file_means_what_the_file_did(tmp_path):
    (path := tmp_path / "log.csv").write_text(
        "zip,city,action,reward\n007,Évora ,9.90,yes\n012,Porto,14.5,no\n" + "007,Porto,9.90,yes\n012,Évora,14.5,yes\n",
        "utf-8",
    )
    log, frame = read(path, observation=["zip", "city"]), pd.read_csv(path)
    bandit, twin = trained(log), LinUCB(log.observation_spec, log.action_spec)
    twin.update(frame, frame.action, frame.reward)
    assert (frame.zip[0], twin.observation_spec) == (7, log.observation_spec)
    np.testing.assert_allclose(twin.predict(frame), bandit.predict(log.observations))


def test_a_sparse_matrix_is_taken():
    contexts, bandit = sparse.csr_matrix(np.eye(3)), LinUCB(3, 2)
    assert from_arrays(contexts, [0, 1, 0], [1, 0, 1]).observations.tolist() == np.eye(3).tolist()
    bandit.update(contexts, [0, 0, 0], [1, 0, 1])
    np.testing.assert_equal(bandit.predict(contexts), bandit.predict(np.eye(3)))


def test_a_bandit_without_features_counts_the_rows_of_any_form():
    frame, bandit = customers(3), BernoulliThompson(2)
    assert [np.shape(bandit.choose(x).action) for x in (frame, frame.to_dict("records"), frame.iloc[0])] == [
        (3,),
        (3,),
        (),
    ]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("form", ["frame", "records", "arrow", "lists", "rows", "log", "table"])
def test_a_vector_takes_the_names_of_its_first_table_in_any_form(form, nested):
    frame, nest = customers(16), (lambda x: {"x": x}) if nested else (lambda x: x)
    bandit, table = LinUCB(nest(tf.TensorSpec([2])), 2, seed=0), frame[["age", "visits"]]
    if form == "rows":
        for i in range(len(frame)):
            bandit.update(nest(table.iloc[i]), frame.action[i], frame.reward[i])
    elif form == "log":
        tfrl.train_offline(bandit, from_arrays(nest(table), frame.action, frame.reward), progress=False)
    elif form == "table":
        tfrl.train(bandit, tfrl.envs.TableBandit(nest(table), table), 16, progress=False)
    else:
        bandit.update(nest(FORMS[form](table)), frame.action, frame.reward)
    turned, twin = nest(table.iloc[:, ::-1]), copy.deepcopy(bandit)
    bandit.train(tfrl.Transition(turned, frame.action, frame.reward, turned, (), ()))
    twin.update(nest(table.to_numpy()), frame.action, frame.reward)
    np.testing.assert_allclose(bandit.predict(turned), twin.predict(nest(table.to_numpy())))
    with pytest.raises(ValueError, match=r"takes the columns .'age', 'visits'. in that order"):
        tfrl.train(bandit, tfrl.envs.TableBandit(turned, table), 1)


def test_a_mask_of_several_columns_is_needed_only_to_decide_and_may_gain_an_arm():
    frame = customers(16).assign(a=True, b=False, c=False)
    table = frame[["age", "visits"]]
    log = from_arrays({"x": table, "legal": frame[["a", "b"]]}, frame.action, frame.reward)
    bandit = LinUCB(log.observation_spec, 2, action_mask="legal")
    bandit.update({"x": table}, frame.action, frame.reward)
    assert bandit.choose(frame).action.tolist() == [0] * 16
    bandit.add_arms(1)
    assert bandit.choose({"x": table, "legal": frame[["b", "c", "a"]]}).action.tolist() == [2] * 16
