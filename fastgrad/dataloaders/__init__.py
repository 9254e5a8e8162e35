"""Loaders, which split a data set into batches."""

from fastgrad.dataloaders.loaders import DataLoader, SeqDataLoader

__all__ = ["DataLoader", "SeqDataLoader"]
