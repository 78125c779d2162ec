"""Print the result of `revue explain`."""

import json
from dataclasses import asdict

import polars as pl

from revue_core.common.text_table import format_table
from revue_core.model.ranking_rules import RankingRules
from revue_core.serving.csv_output import UNPRINTABLE_PATTERN
from revue_core.serving.rank_explanation import RankExplanation

# A smaller part is printed as zero.
MIN_PRINTED_PART = 0.0005


def print_rank_explanation(
    explanation: RankExplanation,
    delivery: dict[str, str],
    k: int,
    rules: RankingRules,
    output_format: str,
) -> None:
    """Print the status and its causes, then a table of the parts of the score."""
    if output_format == "json":
        print(json.dumps(asdict(explanation) | {"delivery": delivery}))
        return
    status = explanation.status.replace("_", " ").capitalize()
    if explanation.rank is None:
        lines = [f"{status}: it is in no list for this guest and filter."]
    elif explanation.rank <= k:
        lines = [f"{status}: rank {explanation.rank:,}."]
    else:
        lines = [
            f"{status}: not in the top {k}. A longer list has it at rank {explanation.rank:,}."
        ]
    lines += [f"- {code}: {message}" for code, message in (explanation.causes | delivery).items()]
    if explanation.score is not None:
        lines += ["", *_format_parts(explanation, k, rules).split("\n")]
    lines += [f"Warning from {warning}" for warning in rules.warnings]
    print(*pl.Series(lines).str.replace_all(UNPRINTABLE_PATTERN, " "), sep="\n")


def _format_parts(explanation: RankExplanation, k: int, rules: RankingRules) -> str:
    rows = [("part", "   score", ""), ("average candidate", f"{explanation.baseline:z8.3f}", "")]
    for name, part in explanation.signals.items():
        if abs(part) >= MIN_PRINTED_PART:
            rows.append((name, f"{part:+8.3f}", ""))
    for name, part in explanation.rules.items():
        rows.append((f"rules.{name}", f"{part:+z8.3f}", rules.descriptions[name]))
    rows.append(("total", f"{explanation.score:z8.3f}", ""))
    if explanation.cutoff_score is not None:
        rows.append((f"lowest of the top {k}", f"{explanation.cutoff_score:z8.3f}", ""))
    return format_table(rows)
