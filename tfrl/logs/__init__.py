"""Logged experience: from files, tables, arrays, or a run of a policy."""

from tfrl.logs._build import from_arrays
from tfrl.logs._collect import collect
from tfrl.logs._log import Log
from tfrl.logs._read import read

__all__ = ["Log", "collect", "from_arrays", "read"]
