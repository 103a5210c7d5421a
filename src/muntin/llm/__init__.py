"""Calls to language models. pydantic-ai is imported only when one is made."""

from muntin.llm.client import Llm, ModelError, require_extra
from muntin.llm.summary import summarise

__all__ = ["Llm", "ModelError", "require_extra", "summarise"]
