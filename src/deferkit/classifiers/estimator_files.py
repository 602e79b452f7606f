"""Storing a fitted scikit-learn estimator without pickle, and loading only what is trusted."""

import base64
import re
import sys
import zipfile
from collections.abc import Container
from typing import Any

import numpy as np

from deferkit.core.errors import UserError, reason_of, require

# Beyond what skops trusts: the inner parts of scikit-learn's models, and the two boosters.
_TRUSTED = re.compile(
    r"sklearn\.(calibration|compose|ensemble|feature_selection|gaussian_process\.\w+|metrics"
    r"|model_selection|neighbors|neural_network|tree)(\._\w+|\.predictor)*\._?[A-Z]\w+"
    r"|sklearn\.feature_selection\._\w+\.(chi2|f_classif|mutual_info_classif)"
    r"|sklearn\.metrics\._(classification|ranking)\.\w+_(score|loss)"
    r"|sklearn\.compose\._column_transformer\.make_column_selector"
    r"|sklearn\.utils\.validation\.check_array|functools\.partial"
    r"|sklearn\.impute\._iterative\.(IterativeImputer|_ImputerTriplet)"
    r"|sklearn\.(multiclass\._ConstantPredictor|utils\._bunch\.Bunch)"
    r"|sklearn\.utils\._metadata_requests\.(Method)?MetadataRequest"
    r"|sklearn\.cluster\.(_bisect_k_means\._BisectingTree|_kmeans\._kmeans_single_lloyd)"
    r"|scipy\.interpolate\._bsplines\.BSpline"
    r"|scipy\.(_lib|_external)\.array_api_compat\.numpy\._aliases\.asarray"
    r"|builtins\.object|numpy\.(number|integer|floating|inexact|mean|median)"
    r"|collections\.(OrderedDict|defaultdict)|numpy\.dtype"
    r"|lightgbm\.(basic\.Booster|sklearn\.LGBMClassifier)"
    r"|xgboost\.(core\.Booster|sklearn\.XGB(RF)?Classifier)"
)


class EveryType:
    """For reading back what this process has just written."""

    def __contains__(self, name: object) -> bool:
        return True


def dumped(estimator: Any) -> str:
    """As text."""
    import skops.io

    try:
        data = skops.io.dumps(_storable(estimator), compression=zipfile.ZIP_DEFLATED)
        types = skops.io.get_untrusted_types(data=data)
        nameless = [name for name in types if "<" in name]
        require(not nameless, f"{', '.join(nameless)} has no name to be imported by")
    except Exception as error:
        raise UserError(
            f"This {type(estimator).__name__} cannot be saved without pickle: {reason_of(error)}. "
            "Define its functions and classes at the top level of a module, and keep only plain "
            "data in them."
        ) from error
    return base64.b64encode(data).decode()


def loaded(text: str, trusted: Container[str]) -> Any:
    """`trusted` are the full names of further types."""
    _import_skops_without_torch()
    import skops.io

    try:
        data = base64.b64decode(text)
        types = skops.io.get_untrusted_types(data=data)
        unknown = [name for name in types if name not in trusted and not _TRUSTED.fullmatch(name)]
        require(
            not unknown,
            f"This file's model holds untrusted types: {', '.join(unknown)}. Loading them can run "
            "their code. If you trust each, name them: Deferrer.load(path, trusted=[NAME]), or "
            "--trust NAME.",
        )
        return skops.io.loads(data, trusted=types)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"This file's model cannot be loaded ({reason_of(error)}). Install the libraries that "
            "it was saved with, or train again."
        ) from error


def _storable(value: Any) -> Any:
    """A copy with arrays in place of pandas' lists of names, which skops cannot store."""
    import pandas as pd
    from sklearn.base import BaseEstimator
    from sklearn.utils import Bunch

    if isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        return np.asarray(value)
    if type(value) in (list, tuple):
        return type(value)(
            np.asarray(v) if isinstance(v, pd.Series) else _storable(v) for v in value
        )
    if type(value) is dict:
        return {key: _storable(item) for key, item in value.items()}
    if type(value) is Bunch:
        return Bunch(**_storable(dict(value)))
    if not isinstance(value, BaseEstimator):
        return value
    copy = object.__new__(type(value))
    vars(copy).update(_storable(vars(value)))
    if "scipy.stats" in repr(vars(copy).get("param_distributions")):
        # A finished search does not need them, and loading one runs code from the file.
        copy.param_distributions = None
    return copy


def _import_skops_without_torch() -> None:
    """skops imports every package of scikit-learn, one of which takes seconds to import torch."""
    bridge = "sklearn.externals.array_api_compat.torch"
    if "torch" not in sys.modules:
        sys.modules[bridge] = None  # type: ignore[assignment]
        try:
            import skops.io  # noqa: F401
        finally:
            del sys.modules[bridge]
