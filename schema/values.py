"""Field types that several records share, and their JSON form."""

import json
import math
from datetime import UTC, date, datetime
from typing import Annotated, Any

from pydantic import Field, ValidationError

from pts.errors import brief

Finite = Annotated[float, Field(allow_inf_nan=False)]
Probability = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]
SignedUnit = Annotated[float, Field(ge=-1, le=1, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Index = Annotated[int, Field(gt=-(2**31), lt=2**31)]
Seed = Annotated[int, Field(ge=0, lt=2**64)]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def to_json(value: Any, *, ascii_only: bool = False) -> str:
    """Serialise `value`, turning arrays and tensors into lists and NaN into null."""
    try:
        return _ENCODERS[ascii_only].encode(value)
    except ValueError:
        return json.dumps(without_nan(value), ensure_ascii=ascii_only, default=_plain)


def without_nan(value: Any) -> Any:
    if isinstance(value, float):
        return None if math.isnan(value) else value
    if isinstance(value, dict):
        return {key: without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_nan(item) for item in value]
    return without_nan(value.tolist()) if hasattr(value, "tolist") else value


def describe(error: ValidationError) -> str:
    """Put the first complaint of a failed validation on one line."""
    problem = error.errors(include_url=False)[0]
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if not problem["loc"]:
        return message
    name = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "missing":
        return f"{name} is missing"
    if problem["type"] == "extra_forbidden":
        return f"there is no option {name}"
    return f"{name} is {brief(problem['input'])}, but {message}"


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"a {type(value).__name__} cannot be saved as JSON")


_ENCODERS = {
    ascii_only: json.JSONEncoder(ensure_ascii=ascii_only, allow_nan=False, default=_plain)
    for ascii_only in (False, True)
}
