"""Common models as their usual exporters write them, each with inputs and a way to compare outputs."""

from bench.models.zoo import feeds
from bench.models.zoo.entry import Entry, UnavailableError
from bench.models.zoo.kit import make, pack
from bench.models.zoo.table import MODELS, SMALL, SMALL_BY_DYNAMO

__all__ = ["MODELS", "SMALL", "SMALL_BY_DYNAMO", "Entry", "UnavailableError", "feeds", "make", "pack"]
