"""The results of a backtest, as dataclasses that are cheap to import and to store."""

from dataclasses import dataclass, field
from datetime import date

from revue_core.evaluation.settings import EvaluationSettings
from revue_core.training.prior import Prior

# The keys of `Evaluation.methods`: the model with and without its ranker, then the baselines.
REVUE_METHOD = "ReVue"
RETRIEVAL_ONLY = "Retrieval alone"
NEAR_AND_SAME_HOST = "Near and same host"
CO_VISITS = "Co-visits"
IN_DEMAND = "In demand"
MOST_REVIEWED = "Most reviewed"

# The values of `QueryKindScores.kind`.
NIGHTLY = "Nightly"
IN_SESSION = "In session"
DISCOVERY = "In session, not yet viewed"

PRIMARY_METRIC = "NDCG@10"
SUMMARY_METRICS = (PRIMARY_METRIC, "Recall@10", "Recall@100", "MRR")
TOO_FEW_TEST_CASES = "Too few test cases to evaluate"


@dataclass(frozen=True)
class Estimate:
    """A mean over test cases, with its 95% bootstrap confidence interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        sign = "+" if spec.startswith("+") else ""
        # "z" omits the minus sign of a number that rounds to zero.
        number_spec = f"{sign}z{spec.removeprefix('+') or '.3f'}"
        return f"{self.value:{number_spec}} ({self.low:{number_spec}} to {self.high:{number_spec}})"


@dataclass(frozen=True)
class Exposure:
    """The distribution of impressions over the catalogue. Each top-10 entry is one impression."""

    coverage: float
    """The fraction of listings with at least one impression."""
    gini: float
    """The Gini coefficient: 0 for a uniform distribution, near 1 for maximal concentration."""
    cold_start_fraction: float
    """The fraction of impressions of cold-start listings, which have no training stay."""
    lorenz_curve: dict[int, float] = field(repr=False)
    """By percentage of the catalogue, most exposed first: the fraction of all impressions."""


@dataclass(frozen=True)
class MethodScores:
    """The metrics of one method on all test cases."""

    metrics: dict[str, Estimate]
    """By metric name, such as `NDCG@10`."""
    recall_curve: list[float] = field(repr=False)
    """Recall@K for K from 1 to 100."""
    exposure: Exposure
    behind_revue: Estimate
    """The paired difference in NDCG@10: ReVue minus this method."""


@dataclass(frozen=True)
class Slice:
    """NDCG@10 on the test cases that have one value of one dimension, such as a language."""

    dimension: str
    value: str
    test_case_count: int
    ndcg_by_method: dict[str, Estimate]
    """By method. Empty with fewer than `evaluation.min_trips` test cases."""


@dataclass(frozen=True)
class QueryKindScores:
    """NDCG@10 of ReVue and of the recency baseline on one kind of query."""

    kind: str
    test_case_count: int
    ndcg: Estimate
    baseline_ndcg: Estimate
    difference: Estimate
    """The paired difference: ReVue minus the baseline."""

    def format_cells(self) -> tuple[str, ...]:
        """Return the fields after `kind` as text."""
        estimates = f"{self.ndcg}", f"{self.baseline_ndcg}", f"{self.difference:+.3f}"
        return f"{self.test_case_count:,}", *estimates


@dataclass(frozen=True)
class RuleEffect:
    """The paired difference between ranking with one business rule, or all of them, and none."""

    name: str
    """`boosts[0]` for the first boost, `value_column`, or `all`."""
    description: str
    ndcg_change: Estimate
    """The change in NDCG@10. A cost is negative."""
    value_column: str
    """The listing column that `value_change` sums: `rules.value_column`, or else `price`."""
    value_change: Estimate | None
    """The relative change in the total value of the held-out stays that are in their guest's top
    10. None if that total is not positive without rules."""
    exposure: tuple[float, float] | None
    """For a boost: the fraction of top-10 impressions that match it, without and with it."""

    def format_cells(self) -> tuple[str, str, str]:
        """Return `ndcg_change`, `value_change` and `exposure` as text."""
        return (
            f"{self.ndcg_change:+.4f}",
            f"{self.value_change:+.1%}" if self.value_change else "-",
            "{:.1%} to {:.1%}".format(*self.exposure) if self.exposure else "-",
        )


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of one backtest."""

    settings: EvaluationSettings
    cutoff: date | None
    """The first day of the test period, or None for a leave-last-out split."""
    listing_count: int
    training_stay_count: int
    trips: int
    """The number of test cases that were scored."""
    held_out_count: int
    """The number of test cases before sampling."""
    repeat_guest_count: int
    """Returning guests with no test case: all their listings were visited before, or unlisted."""
    methods: dict[str, MethodScores]
    """By method name, ReVue first. Empty if there is no test case."""
    slices: list[Slice]
    prior: Prior = field(default_factory=Prior)
    """The prior of the refitted model, which can warm-start other markets' backtests."""
    rule_effects: list[RuleEffect] = field(default_factory=list)
    """The effect of each business rule. `methods` and `slices` are measured without rules."""
    query_kinds: list[QueryKindScores] = field(default_factory=list)
    """For a source with events: each kind of query that has enough test cases."""

    def __repr__(self) -> str:
        ndcg = self.figures["ndcg@10"]
        return (
            f"Evaluation(split={self.settings.split!r}, cutoff={self.cutoff}, trips={self.trips}, "
            f"methods={len(self.methods)}, ndcg@10={None if ndcg is None else round(ndcg, 4)})"
        )

    @property
    def has_enough_test_cases(self) -> bool:
        """Whether there are at least `evaluation.min_trips` test cases."""
        return self.trips >= self.settings.min_trips

    @property
    def strongest_baseline(self) -> str:
        """The name of the baseline or peer with the highest NDCG@10."""
        baselines = [name for name in self.methods if name not in (REVUE_METHOD, RETRIEVAL_ONLY)]
        return min(baselines, key=lambda name: self.methods[name].behind_revue.value)

    @property
    def figures(self) -> dict[str, float | int | None]:
        """The summary metrics that a release stores. Each is None with too few test cases."""

        def get_metric(method: str | None, metric: str) -> float | None:
            """Return `metric` for `method`, or for the strongest baseline if `method` is None."""
            if not self.has_enough_test_cases:
                return None
            return self.methods[method or self.strongest_baseline].metrics[metric].value

        return {
            "trips": self.trips,
            "ndcg@10": get_metric(REVUE_METHOD, PRIMARY_METRIC),
            "best_baseline_ndcg@10": get_metric(None, PRIMARY_METRIC),
            "recall@10": get_metric(REVUE_METHOD, "Recall@10"),
            "recall@100": get_metric(REVUE_METHOD, "Recall@100"),
            "in_demand_ndcg@10": get_metric(IN_DEMAND, PRIMARY_METRIC),
        }

    def describe_protocol(self) -> str:
        """Describe the split, the test cases and the candidate set."""
        if self.cutoff:
            split_description = (
                f"Cut-off split: trained on the {self.training_stay_count:,} stays before "
                f"{self.cutoff}. A test case is a returning guest's first new listing in the next "
                f"{self.settings.horizon_days} days."
            )
        else:
            split_description = (
                "Leave-last-out: a test case is a returning guest's latest stay. The "
                f"{self.training_stay_count:,} training stays include later stays of other "
                "guests, so "
                "these metrics do not measure a forecast."
            )
        test_cases = _format_count(self.trips, "test case")
        if self.held_out_count > self.trips:
            test_cases += f", sampled from {self.held_out_count:,},"
        return (
            f"{split_description} The backtest scores {test_cases} against all "
            f"{self.listing_count:,} listings, and excludes "
            f"{_format_count(self.repeat_guest_count, 'guest')} who "
            "stayed only at listings that they had visited before, or that are unlisted."
        )

    def headline_markdown(self) -> str:
        """Format the protocol and a table of each method's summary metrics as Markdown.

        The result contains no text from the source data, so it needs no escaping.
        """
        return "\n\n".join(filter(None, [self._format_methods(), self._format_query_kinds()]))

    def _format_query_kinds(self) -> str:
        if not self.query_kinds:
            return ""
        header = "| Query | Test cases | NDCG@10 | Recency baseline | Difference |"
        rows = (f"| {row.kind} | {' | '.join(row.format_cells())} |" for row in self.query_kinds)
        return "\n".join([header, "|---|--:|--:|--:|--:|", *rows])

    def _format_methods(self) -> str:
        protocol = self.describe_protocol()
        if not self.has_enough_test_cases:
            minimum = f"`evaluation.min_trips` is {self.settings.min_trips}"
            return f"{protocol}\n\n**{TOO_FEW_TEST_CASES}:** {minimum}."
        table_rows = [
            f"| Method | {' | '.join(SUMMARY_METRICS)} |",
            "|---|" + "--:|" * len(SUMMARY_METRICS),
        ]
        for name, scores in self.methods.items():
            cells = (f"{scores.metrics[metric]}" for metric in SUMMARY_METRICS)
            table_rows.append(f"| {name} | {' | '.join(cells)} |")
        legend = "In brackets: 95% bootstrap intervals over test cases."
        if self.rule_effects:
            table_rows += ["", "| Rule | NDCG@10 | Value | Impressions |", "|---|--:|--:|--:|"]
        for effect in self.rule_effects:
            table_rows.append(f"| `{effect.name}` | {' | '.join(effect.format_cells())} |")
        return "\n\n".join([protocol, "\n".join(table_rows), legend])


def describe_difference(difference: Estimate) -> str:
    """Return the phrase that completes "A is ... B", given the paired difference A minus B."""
    if difference.low > 0:
        return "significantly better than"
    if difference.high < 0:
        return "significantly worse than"
    return "not significantly different from"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
