"""The commands that query a release. None of them imports Dagster or torch."""

import argparse
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from revue_assets.cli.common_options import Subparsers, add_trust_option
from revue_assets.cli.filter_options import add_filter_options, read_filter
from revue_core.common.errors import QueryError
from revue_core.common.logs import log

if TYPE_CHECKING:
    import polars as pl

    from revue_core.serving.recommender import Recommender


def register_commands(commands: Subparsers) -> None:
    recommend = commands.add_parser("recommend", help="recommend new listings to guests")
    recommend.add_argument("guest_ids", nargs="*", metavar="GUEST", help="a guest id")
    recommend.add_argument(
        "--guests-file", type=Path, metavar="F", help="one id per line, or a guest_id column"
    )
    recommend.add_argument(
        "--stayed",
        action="extend",
        nargs="+",
        metavar="LISTING",
        help="recommend for this stay history, oldest first, instead of for a guest id",
    )
    recommend.set_defaults(run=_recommend_listings)

    similar = commands.add_parser("similar", help="find listings similar to a listing")
    similar.add_argument("listing", metavar="LISTING", help="a listing id")
    similar.set_defaults(run=_find_similar_listings)

    search = commands.add_parser("search", help="find listings by a description")
    search.add_argument(
        "query_terms", nargs="+", metavar="TEXT", help="query text, e.g. quiet flat with a garden"
    )
    search.add_argument("--guest", help="personalise the ranking for this guest")
    search.set_defaults(run=_search_listings)

    rerank = commands.add_parser("rerank", help="rank the given listings for a guest")
    rerank.add_argument("guest", metavar="GUEST", help="a guest id")
    rerank.add_argument("listings", nargs="+", metavar="LISTING", help="ids, deduplicated")
    rerank.add_argument(
        "--scores", type=float, nargs="+", metavar="X", help="external scores, one per listing"
    )
    rerank.add_argument(
        "--blend", type=float, default=0.5, metavar="W", help="weight of --scores (default: 0.5)"
    )
    rerank.add_argument("--check-in", metavar="DATE", help="first night to rank for, as 2025-06-30")
    rerank.add_argument("--party-size", type=int, metavar="N", help="party size to rank for")
    rerank.set_defaults(run=_rerank_listings)

    explain = commands.add_parser("explain", help="explain a listing's rank for a guest")
    explain.add_argument("guest", metavar="GUEST", help="a guest id")
    explain.add_argument("listing", metavar="LISTING", help="a listing id")
    explain.add_argument("-k", type=int, default=10, metavar="N", help="list length (default: 10)")
    explain.add_argument(
        "--format", choices=("table", "json"), default="table", help="(default: table)"
    )
    add_trust_option(explain)
    explain.set_defaults(run=_explain_rank)

    audience = commands.add_parser("audience", help="find the guests most likely to book a listing")
    audience.add_argument("listing", metavar="LISTING", help="a listing id")
    audience.add_argument("--include-stayed", action="store_true", help="include past guests")
    audience.set_defaults(run=_find_audience)

    for parser, k in ((recommend, 10), (similar, 10), (search, 10), (audience, 500)):
        parser.add_argument("-k", type=int, default=k, metavar="N", help=f"results (default: {k})")
        parser.add_argument("--offset", type=int, default=0, metavar="N", help="results to skip")
    for parser in (recommend, search, rerank, explain):
        parser.add_argument(
            "--activity",
            type=Path,
            metavar="F",
            help="a table of recent views and stays, with the columns of an events file",
        )
    for parser in (recommend, similar, search, rerank):
        parser.add_argument("--explain", action="store_true", help="add reasons, details and links")
    for parser in (recommend, similar, search, rerank, audience):
        parser.add_argument(
            "--format", choices=("table", "csv", "json"), default="table", help="(default: table)"
        )
        add_trust_option(parser)
    for parser in (recommend, similar, search, explain):
        add_filter_options(parser)


def _recommend_listings(options: argparse.Namespace) -> None:
    if bool(options.stayed) == bool(options.guest_ids or options.guests_file):
        raise QueryError("Specify either guest ids (GUEST or --guests-file) or --stayed.")
    if options.stayed and options.activity:
        raise QueryError("--activity and --stayed are mutually exclusive.")

    from revue_assets.query_files import read_activity_file
    from revue_core.serving.export import recommend_in_batches
    from revue_core.serving.guest_files import read_guests_file

    page_options, recommender = _read_page_options(options), _open_recommender(options)
    results: Iterable[pl.DataFrame]
    if options.stayed:
        results = [recommender.recommend_for_stays(options.stayed, **page_options)]
    else:
        guests = list(options.guest_ids)
        if options.guests_file:
            guests += read_guests_file(options.guests_file, recommender.model.city.guest_ids)
        results = recommend_in_batches(
            recommender, guests, **page_options, activity=read_activity_file(options.activity)
        )
    _print_results(recommender, results, options)


def _find_similar_listings(options: argparse.Namespace) -> None:
    page_options, recommender = _read_page_options(options), _open_recommender(options)
    _print_results(recommender, [recommender.similar(options.listing, **page_options)], options)


def _search_listings(options: argparse.Namespace) -> None:
    from revue_assets.query_files import read_activity_file

    page_options, recommender = _read_page_options(options), _open_recommender(options)
    text, activity = " ".join(options.query_terms), read_activity_file(options.activity)
    results = recommender.search(text, **page_options, guest=options.guest, activity=activity)
    _print_results(recommender, [results], options)


def _rerank_listings(options: argparse.Namespace) -> None:
    from revue_assets.query_files import read_activity_file

    recommender = _open_recommender(options)
    results = recommender.rerank(
        options.guest,
        options.listings,
        scores=options.scores,
        blend=options.blend,
        check_in=options.check_in,
        party_size=options.party_size,
        activity=read_activity_file(options.activity),
        explain=options.explain,
    )
    _print_results(recommender, [results], options)


def _explain_rank(options: argparse.Namespace) -> None:
    from revue_assets.cli.rank_printing import print_rank_explanation
    from revue_assets.query_files import read_activity_file
    from revue_core.lake.export_rules import explain_delivery

    where, recommender = read_filter(options), _open_recommender(options)
    activity = read_activity_file(options.activity)
    explanation = recommender.explain_rank(
        options.guest, options.listing, where, k=options.k, activity=activity
    )
    delivery = explain_delivery(
        recommender, options.guest, options.listing, options.lake, options.market
    )
    print_rank_explanation(
        explanation, delivery, options.k, recommender.model.rules, options.format
    )


def _find_audience(options: argparse.Namespace) -> None:
    recommender = _open_recommender(options)
    results = recommender.audience(
        options.listing, options.k, offset=options.offset, include_stayed=options.include_stayed
    )
    _print_results(recommender, [results], options)


def _read_page_options(options: argparse.Namespace) -> dict[str, Any]:
    names = ("k", "offset", "explain")
    return {"where": read_filter(options)} | {name: getattr(options, name) for name in names}


def _open_recommender(options: argparse.Namespace) -> Recommender:
    from revue_core.serving.recommender import Recommender

    return Recommender.open(options.lake, options.market, options.trust)


def _print_results(
    recommender: Recommender, results: Iterable[pl.DataFrame], options: argparse.Namespace
) -> None:
    from revue_assets.cli.printing import PRINTERS

    frames = iter(results)
    first_frame = next(frames)  # An invalid query raises before any output.
    frames = chain([first_frame], frames)
    if options.format == "table" and "listing_id" in first_frame and "name" not in first_frame:
        frames = (recommender.describe(frame).drop("listing_url") for frame in frames)
    if vars(options).get("k") == 0:
        log.info("There are no results with -k 0.")
    PRINTERS[options.format](frames)
