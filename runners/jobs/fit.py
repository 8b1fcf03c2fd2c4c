"""A study's fit, scored on the study's parts. `pts study train` makes these runs."""

from pathlib import Path
from typing import Any, Self

from pts.errors import PtsError
from pts.runners.backend import Run
from pts.runners.observer import Observer
from pts.runners.studies.evaluation import Scoring
from pts.runners.studies.fits import find_fits
from pts.runners.studies.folder import Study
from pts.runners.studies.stages import Stages
from pts.store.warehouse import Warehouse


class StoredFit(Scoring):
    @classmethod
    def again(
        cls, run: Run, values: dict[str, Any], warehouse: Warehouse, observer: Observer
    ) -> Self:
        """A fit's model is its stored weights, and its dataset the study's folder."""
        folder = Path(values.get("dataset") or run["dataset_id"])
        if not folder.exists():
            raise PtsError(f"there is no folder {folder}; give the study's with --dataset")
        study = Study.open(folder)
        for condition, seed, fit in find_fits(study):
            if fit and (condition, seed) == (values["condition"], run["seed"]):
                return cls(fit, run["kind"], Stages(study, observer).answerer(fit), warehouse)
        raise PtsError(f"{study.path} has no fit {run['model_id']}; give the study with --dataset")
