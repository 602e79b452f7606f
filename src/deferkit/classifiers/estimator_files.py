"""Storing a fitted scikit-learn estimator without pickle, and loading only what is trusted."""

import base64
import re
import sys
import zipfile
from collections.abc import Collection
from typing import Any

from deferkit.core.errors import UserError, reason_of, require

# Beyond what skops trusts: the inner parts of scikit-learn's models, and the two boosters.
_TRUSTED = re.compile(
    r"sklearn\.(calibration|compose|ensemble|feature_selection|gaussian_process\.\w+|metrics"
    r"|model_selection|neighbors|neural_network|tree)(\._\w+|\.predictor)*\._?[A-Z]\w+"
    r"|sklearn\.feature_selection\._\w+\.(chi2|f_classif|mutual_info_classif)"
    r"|sklearn\.metrics\._(classification|ranking)\.\w+_(score|loss)"
    r"|sklearn\.compose\._column_transformer\.make_column_selector"
    r"|sklearn\.utils\.validation\.check_array|functools\.partial"
    r"|collections\.(OrderedDict|defaultdict)|numpy\.dtype"
    r"|lightgbm\.(basic\.Booster|sklearn\.LGBMClassifier)"
    r"|xgboost\.(core\.Booster|sklearn\.XGB(RF)?Classifier)"
)


def dumped(estimator: Any) -> str:
    """As text. It is read back first, so that no file is written that could not be loaded."""
    import skops.io

    try:
        data = skops.io.dumps(estimator, compression=zipfile.ZIP_DEFLATED)
        types = skops.io.get_untrusted_types(data=data)
        nameless = [name for name in types if "<" in name]
        require(not nameless, f"{', '.join(nameless)} has no name to be imported by")
        skops.io.loads(data, trusted=types)
    except Exception as error:
        raise UserError(
            f"This {type(estimator).__name__} cannot be saved without pickle: {reason_of(error)}. "
            "Define its functions and classes at the top level of a module, and keep only plain "
            "data in them."
        ) from error
    return base64.b64encode(data).decode()


def loaded(text: str, trusted: Collection[str]) -> Any:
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


def _import_skops_without_torch() -> None:
    """skops imports every package of scikit-learn, one of which takes seconds to import torch."""
    bridge = "sklearn.externals.array_api_compat.torch"
    if "torch" not in sys.modules:
        sys.modules[bridge] = None  # type: ignore[assignment]
        try:
            import skops.io  # noqa: F401
        finally:
            del sys.modules[bridge]
