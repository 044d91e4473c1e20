"""Named numbers about training."""

from typing import Any


class Metrics(dict[str, Any]):
    """A dict whose entries are attributes too: `info["loss"]` is `info.loss`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no metric {name!r}, only {list(self)}.")
        return self[name]
