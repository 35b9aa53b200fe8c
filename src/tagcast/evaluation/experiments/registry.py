"""Maps each experiment's name to its function, and to the sections of settings that it uses."""

from collections.abc import Callable
from importlib import import_module

from tagcast.evaluation.experiments import ExperimentName
from tagcast.evaluation.experiments.results import ExperimentResult
from tagcast.evaluation.experiments.tasks import ExperimentConfig
from tagcast.models.registry import RELEASE_MODELS

# A module is imported on use, since some need torch.
_MODULES_AND_FUNCTIONS: dict[ExperimentName, tuple[str, str]] = {
    "baselines": ("baselines", "compare_baselines"),
    "ablation": ("amen", "run_ablation"),
    "history": ("amen", "run_history_sweep"),
    "filters": ("amen", "run_filter_sweep"),
    "cells": ("amen", "run_cell_sweep"),
    "k": ("pmhrec", "run_k_sweep"),
    "gamma": ("pmhrec", "run_gamma_sweep"),
    "tags": ("pmhrec", "run_tag_count_sweep"),
    "suggestions": ("pmhrec", "run_suggestion_count_sweep"),
    "runtime": ("pmhrec", "measure_runtime"),
    "case-study": ("pmhrec", "run_case_study"),
}


def load_experiment(
    name: ExperimentName,
) -> tuple[list[str], Callable[[ExperimentConfig], ExperimentResult]]:
    """Return the settings sections and the function of the experiment `name`."""
    module_name, function_name = _MODULES_AND_FUNCTIONS[name]
    sections = list(RELEASE_MODELS) if name == "baselines" else [module_name]
    return sections, getattr(import_module(f"{__package__}.{module_name}"), function_name)
