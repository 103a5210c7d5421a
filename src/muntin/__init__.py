"""Muntin decides what a language model sees on each call."""

from muntin.core.errors import BudgetError, InputError, MuntinError, RecallError, StoreError
from muntin.core.policy import Model, Policy, ToolPolicy
from muntin.core.report import Report
from muntin.engine import Engine, Fitted, fit

__all__ = [
    "BudgetError",
    "Engine",
    "Fitted",
    "InputError",
    "Model",
    "MuntinError",
    "Policy",
    "RecallError",
    "Report",
    "StoreError",
    "ToolPolicy",
    "fit",
]
