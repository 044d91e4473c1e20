"""Policies that run where tfrl isn't installed."""

from tfrl.serving._export import export

__all__ = ["export"]
