"""Muntin decides what a language model sees on each call."""

from muntin.core.errors import BlockError, BudgetError, InputError, MuntinError, RecallError, ReplyError, StoreError
from muntin.core.policy import Limits, Model, Policy, Summaries, ToolPolicy
from muntin.core.report import Report
from muntin.engine import Engine, Fitted, fit

__all__ = [
    "BlockError",
    "BudgetError",
    "Engine",
    "Fitted",
    "InputError",
    "Limits",
    "Model",
    "MuntinError",
    "Policy",
    "RecallError",
    "ReplyError",
    "Report",
    "StoreError",
    "Summaries",
    "ToolPolicy",
    "fit",
]
