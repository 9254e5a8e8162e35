"""DeZero, as an independent implementation to compare with."""

import warnings
from unittest import mock

import numpy as np
import pytest


def import_dezero():
    with warnings.catch_warnings(), mock.patch.object(np, "int", int, create=True):
        warnings.simplefilter("ignore")
        return pytest.importorskip("dezero")
