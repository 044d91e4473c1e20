"""Logged experience: from files, tables, arrays, or a run of a policy."""

from tfrl.logs._arrays import from_arrays
from tfrl.logs._collect import collect
from tfrl.logs._read import read
from tfrl.logs._scan import ScannedLog, scan
from tfrl.logs.log import Log

__all__ = ["Log", "ScannedLog", "collect", "from_arrays", "read", "scan"]
