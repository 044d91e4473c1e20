"""Open Bandit Pipeline's slate estimates, in a process of its own. pages.py starts it.

Usage: pages_contestant.py obp WORK_AS_JSON, where the work names a file of arrays with a row for each page.
"""

import json
import sys

import numpy as np
from obp.ope import SlateIndependentIPS, SlateRewardInteractionIPS

if __name__ == "__main__":
    arrays = np.load(json.loads(sys.argv[2])["file"])
    pages, slots = arrays["clicks"].shape
    rows = {"slate_id": np.arange(pages).repeat(slots), "position": np.tile(np.arange(slots), pages)}
    rows["reward"] = arrays["clicks"].ravel()
    cascade = SlateRewardInteractionIPS(len_list=slots).estimate_policy_value(
        pscore_cascade=arrays["logged"].cumprod(1).ravel(),
        evaluation_policy_pscore_cascade=arrays["new"].cumprod(1).ravel(),
        **rows,
    )
    independent = SlateIndependentIPS(len_list=slots).estimate_policy_value(
        pscore_item_position=arrays["logged_in_position"].ravel(),
        evaluation_policy_pscore_item_position=arrays["new_in_position"].ravel(),
        **rows,
    )
    print(json.dumps({"cascade": float(cascade), "independent": float(independent)}))
