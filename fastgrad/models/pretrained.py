"""Downloading the pretrained weights of DeZero's models."""

from fastgrad.datasets.download import read_download
from fastgrad.layers import Layer
from fastgrad.serialization.formats import read_arrays

RELEASE_URL = "https://github.com/koki0702/dezero-models/releases/download/v0.1/"


def load_pretrained_weights(model: Layer, url: str) -> None:
    # Two steps, so that a mismatch with `model` does not evict a valid file.
    state = read_download(read_arrays, url, "weights/" + url.rpartition("/")[2])
    model.load_state_dict(state)
