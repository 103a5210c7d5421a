"""The front door: wires the parts together, and does the I/O of a fit."""

from muntin.engine.audit import Audit
from muntin.engine.engine import Engine, fit
from muntin.engine.fitted import Fitted
from muntin.engine.processing import Candidate

__all__ = ["Audit", "Candidate", "Engine", "Fitted", "fit"]
