"""Reads a traceback or a whole log: which fault it shows, and which package is to blame."""

from jaxproof.doctor.logs.log import Log
from jaxproof.doctor.logs.text import one_line

__all__ = ["Log", "one_line"]
