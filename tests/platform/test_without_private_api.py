import numpy as np

import tfrl
from tests.probes import SIGNS, small_dqn, values
from tfrl.internal.runtime import programs
from tfrl.testing import Match


def test_plain_tf_functions_do_the_same_job(monkeypatch):
    def trained():
        tfrl.train(agent := small_dqn(), Match(SIGNS), 20, progress=False)
        return np.concatenate([weight.ravel() for weight in values(agent.trainable_variables)])

    assert programs.direct_calls_work()
    expected = trained()
    with monkeypatch.context() as patch:
        for name in ("_runtime", "_execute", "_EagerTensor", "_in_xla_context", "_barrier", "_local_devices"):
            patch.setattr(programs, name, None)
        patch.setattr("tfrl.internal.runtime.compiled.direct_calls_work", programs.direct_calls_work.__wrapped__)
        assert not programs.direct_calls_work.__wrapped__()
        np.testing.assert_allclose(trained(), expected, atol=1e-6)
