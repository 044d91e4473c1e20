"""Tracks which rows an agent has learnt from, so that none is learnt twice, or used to evaluate that agent."""

from tfrl.internal.ledger.hashes import fingerprints, hash_rows
from tfrl.internal.ledger.ledger import Ledger
from tfrl.internal.ledger.matching import RowMatch
from tfrl.internal.ledger.records import Origin, RowPrints

__all__ = ["Ledger", "Origin", "RowMatch", "RowPrints", "fingerprints", "hash_rows"]
