"""Logged experience: from files, tables, arrays, or a run of a policy."""

from tfrl.logs._collect import collect
from tfrl.logs._read import read
from tfrl.logs.build import from_arrays
from tfrl.logs.log import Log

__all__ = ["Log", "collect", "from_arrays", "read"]
