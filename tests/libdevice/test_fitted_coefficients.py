"""The coefficients in the source are those that scripts/fit_polynomials.py prints."""

import pkgutil

import numpy as np
import pytest

from scripts.fit_polynomials import FITS, minimax_in_fp32


@pytest.mark.parametrize("fit", FITS, ids=lambda fit: fit.place)
def test_the_script_reproduces_them(fit):
    constant = pkgutil.resolve_name(fit.place)
    dtype = np.float32 if fit.solve is minimax_in_fp32 else np.float64
    used, found = np.array(getattr(constant, "value", constant), dtype), fit.solve(fit.basis, fit.wanted)
    # Another BLAS may round a coefficient the other way, and the later ones then make up for that.
    assert fit.error_of(used) == pytest.approx(fit.error_of(found), rel=0.25)
    assert fit.error_of(used) < 2**-23
