"""The same fit, scored on the generated checks."""

from pts.runners.jobs.fit import StoredFit


class StoredChecks(StoredFit):
    pass
