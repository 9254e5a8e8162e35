import numpy as np
import pytest

import fastgrad as fg


@pytest.fixture(autouse=True)
def seed_and_fill_doctest_namespace(doctest_namespace):
    np.random.seed(0)
    doctest_namespace.update(np=np, fg=fg, F=fg.functions, L=fg.layers)


@pytest.fixture
def set_num_threads():
    """Sets the number of threads for one test."""
    before = fg.get_num_threads()
    yield fg.set_num_threads
    fg.set_num_threads(before)
