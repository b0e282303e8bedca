"""Jobs as their tenant sees them. `queue` has the workers' side."""

from lowtide.store.jobs.owned import Jobs, copy_artifacts

__all__ = ["Jobs", "copy_artifacts"]
