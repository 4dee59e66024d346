"""Saved models: a zip of arrays and JSON, with no pickle."""

from jkernels.storage.files import load, save
