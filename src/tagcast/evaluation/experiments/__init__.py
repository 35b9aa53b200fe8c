"""The experiments of both papers, on any posts. This module is light enough for `--help`."""

from typing import Literal

ExperimentName = Literal[
    "baselines",
    "ablation", "history", "filters", "cells",  # AMEN
    "k", "gamma", "tags", "suggestions", "runtime", "case-study",  # PM-HRec
]  # fmt: skip

EvaluationProtocol = Literal["tagcast", "paper", "single-author", "natural-draft"]
BASELINES_ONLY_PROTOCOLS = ("single-author", "natural-draft")
