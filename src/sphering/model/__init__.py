"""Settings and a source, by way of a plan, to a fitted `Model`."""

from sphering.model.fitting import fit
from sphering.model.model import Model
from sphering.model.planner import Plan
from sphering.model.settings import Settings

__all__ = ["Model", "Plan", "Settings", "fit"]
