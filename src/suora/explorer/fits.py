"""Fits for a page that shows their digits itself, and so needs no warning of them."""

import warnings
from collections.abc import Mapping

from suora.errors import SuoraWarning
from suora.fitting.fit import Fit, fit
from suora.numerics.double_double import Floats

ROUTES = {
    "closed-form": "Closed form",
    "normal": "Normal equation",
    "qr": "QR",
    "svd": "SVD",
    "iterative": "Iterative",
    "auto": "suora's default",
}


def quiet_fit(formula: str, data: Mapping[str, Floats], method: str = "auto") -> Fit:
    with warnings.catch_warnings(action="ignore", category=SuoraWarning):
        return fit(formula, data, method=method)
