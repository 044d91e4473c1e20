"""Which rows an agent has learnt from, so that none is learnt twice, or used to judge what it taught."""

from tfrl._ledger.hashes import fingerprints, hash_rows
from tfrl._ledger.ledger import Ledger
from tfrl._ledger.matching import Match
from tfrl._ledger.records import Origin, RowPrints

__all__ = ["Ledger", "Match", "Origin", "RowPrints", "fingerprints", "hash_rows"]
