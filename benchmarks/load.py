"""Load-test `revue serve` on a copy of a lake's live release.

    python -m benchmarks.load LAKE [--parts PART...] [--minutes 10] [--rate 50]

`latency` times single-guest requests, alone and concurrently with large requests. `memory` compares
one worker with two. `soak` verifies every response of two workers while releases switch and a
worker is killed.
"""

import argparse
import json
import random
import statistics
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import polars as pl
import psutil

from revue_core import Recommender, Settings
from revue_core.common.temporary import DIRECTORY_PREFIX
from revue_core.releases.publishing import publish_release, roll_back_release
from tests.server.server_process import start_server, wait_for_workers, wait_until

PARTS = ("latency", "memory", "soak")
TIMED_CALL_COUNT = 1000
LARGE_REQUEST_COUNT = 6
SOAK_CLIENT_COUNT = 4
RELEASE_SWITCH_COUNT = 30


class KeepAliveClient(HTTPConnection):
    """A minimal JSON client on loopback. The overhead of httpx would mask the server's latency."""

    def __init__(self, port: int) -> None:
        super().__init__("127.0.0.1", port)

    def send_request(self, path: str, body: Any = None) -> None:
        """POST `body`, or GET if there is none, without waiting for the response."""
        content = json.dumps(body).encode() if body else None
        self.request("POST" if body else "GET", path, content, {"Content-Type": "application/json"})

    def fetch_json(self, path: str, body: Any = None) -> Any:
        self.send_request(path, body)
        response = self.getresponse()
        content = json.load(response)
        if response.status != 200:
            raise HTTPException(f"status {response.status}")
        return content


def measure_latency(lake: Path, guests: list[str]) -> None:
    recommender = Recommender.open(lake)
    stopped = threading.Event()
    large_body = {"guests": guests[:1000], "k": 1, "explain": True}
    with start_server(lake) as server, ThreadPoolExecutor(LARGE_REQUEST_COUNT) as executor:
        client = KeepAliveClient(server.base_url.port)
        load_clients = [KeepAliveClient(server.base_url.port) for _ in range(LARGE_REQUEST_COUNT)]

        def request_one_guest(guest: str) -> None:
            client.fetch_json("/recommend", {"guests": [guest]})

        def generate_load(load_client: KeepAliveClient) -> None:
            while not stopped.is_set():
                load_client.fetch_json("/recommend", large_body)

        python_ms = _time_calls("One guest in Python", recommender.recommend, guests)
        overhead_ms = _time_calls("An empty route", lambda _: client.fetch_json("/markets"), guests)
        idle_ms = _time_calls("One guest over HTTP", request_one_guest, guests)
        print(f"HTTP is {idle_ms / (python_ms + overhead_ms):.2f} times the sum of the other two.")
        futures = [executor.submit(generate_load, load_client) for load_client in load_clients]
        time.sleep(0.2)
        label = f"During {LARGE_REQUEST_COUNT} requests of 1,000 guests with reasons"
        loaded_ms = _time_calls(label, request_one_guest, guests)
        print(f"They slow it {loaded_ms / idle_ms:.2f} times.")
        stopped.set()
        for future in futures:
            future.result()

        for load_client in load_clients:
            load_client.send_request("/recommend", large_body)
        time.sleep(0.05)
        for load_client in load_clients:
            load_client.close()
        disconnect_time = time.perf_counter()
        wait_until(lambda: server.read_log().count("status=499") == LARGE_REQUEST_COUNT)
        print(f"They stop {time.perf_counter() - disconnect_time:.2f} s after a disconnect.")


def _time_calls(label: str, function: Callable[[str], object], guests: list[str]) -> float:
    """Print the latency of `function`, and return its mean in ms, which reflects the tail."""
    latencies_ms = []
    for guest in random.Random(0).choices(guests, k=TIMED_CALL_COUNT):
        start_time = time.perf_counter()
        function(guest)
        latencies_ms.append(1000 * (time.perf_counter() - start_time))
    mean = statistics.mean(latencies_ms)
    percentiles = statistics.quantiles(latencies_ms, n=100)
    print(f"{label}: mean {mean:.2f} ms, median {percentiles[49]:.2f}, 99% {percentiles[98]:.2f}")
    return mean


def measure_memory(lake: Path, guests: list[str]) -> None:
    for worker_count in (1, 2):
        with start_server(lake, "--workers", str(worker_count)) as server:
            if worker_count > 1:
                workers = wait_for_workers(server, worker_count)
            else:
                workers = [psutil.Process(server.process.pid)]
            port = server.base_url.port
            for guest in guests[:200]:  # A new connection for each request, to reach all workers.
                KeepAliveClient(port).fetch_json("/recommend", {"guests": [guest], "explain": True})
                KeepAliveClient(port).fetch_json("/search", {"text": "quiet flat"})
            for worker in workers:
                shared_bytes = sum(
                    region.rss for region in worker.memory_maps() if DIRECTORY_PREFIX in region.path
                )
                print(
                    f"A worker of {worker_count}: {worker.memory_info().rss / 1e6:.0f} MB, of "
                    f"which {worker.memory_full_info().uss / 1e6:.0f} are private and "
                    f"{shared_bytes / 1e6:.0f} are the shared release"
                )


def run_soak_test(lake: Path, guests: list[str], minutes: float, request_rate: float) -> None:
    """Alternate between the live release and a variant in which half the listings are closed."""
    original = Recommender.open(lake)
    features = original.model.features
    is_even_row = pl.int_range(pl.len()) % 2 == 0
    catalogue = features.catalogue.with_columns(bookable=pl.col("bookable") & is_even_row)
    variant = Recommender(replace(original.model, features=replace(features, catalogue=catalogue)))
    original_lists = _compute_expected_lists(original, guests)
    variant_lists = _compute_expected_lists(variant, guests)
    outcome_counts = Counter[str]()
    release_names: set[str] = set()
    stopped = threading.Event()

    def send_and_verify_requests(seed: int) -> None:
        rng = random.Random(seed)
        client = KeepAliveClient(server.base_url.port)
        while not stopped.wait(SOAK_CLIENT_COUNT / request_rate):
            batch = rng.sample(guests, 50 if rng.random() < 0.05 else 1)
            try:
                response = client.fetch_json("/recommend", {"guests": batch})
            except (OSError, HTTPException) as error:
                outcome_counts[f"failed ({error})"] += 1
                client.close()
                continue
            expected = original_lists if response["release"] == original.release else variant_lists
            actual = _group_by_guest(response["results"])
            is_correct = list(actual) == batch and all(
                actual[guest] in expected[guest] for guest in batch
            )
            outcome_counts["correct" if is_correct else "WRONG"] += 1
            release_names.add(response["release"])

    megabytes = []
    with (
        start_server(lake, "--workers", "2") as server,
        ThreadPoolExecutor(SOAK_CLIENT_COUNT) as executor,
    ):
        workers = wait_for_workers(server, 2)
        futures = [
            executor.submit(send_and_verify_requests, seed) for seed in range(SOAK_CLIENT_COUNT)
        ]
        try:
            for switch_index in range(RELEASE_SWITCH_COUNT):
                if switch_index % 2:
                    roll_back_release(lake)
                else:
                    publish_release(lake, variant.model, Settings(), report=str(switch_index))
                if switch_index == RELEASE_SWITCH_COUNT // 2:
                    workers[0].kill()
                time.sleep(60 * minutes / RELEASE_SWITCH_COUNT)
                megabytes.append(round(_measure_pss(psutil.Process(server.process.pid)) / 1e6))
        finally:
            stopped.set()
        for future in futures:
            future.result()
    print(f"Responses: {dict(outcome_counts)}, from {len(release_names)} releases")
    print(f"MB of all processes after each of {RELEASE_SWITCH_COUNT} switches: {megabytes}")
    if outcome_counts["WRONG"]:
        raise SystemExit(f"{outcome_counts['WRONG']} responses were wrong.")


def _compute_expected_lists(
    recommender: Recommender, guests: list[str]
) -> dict[str, list[list[str]]]:
    """Return each guest's list alone and in a batch, where rounding may change a candidate."""
    batched = _group_by_guest(recommender.recommend(guests).to_dicts())
    single_rows = [row for guest in guests for row in recommender.recommend(guest).to_dicts()]
    single = _group_by_guest(single_rows)
    mismatch_count = sum(single[guest] != batched[guest] for guest in guests)
    print(f"{mismatch_count} of {len(guests)} lists differ in a batch")
    return {guest: [single[guest], batched[guest]] for guest in guests}


def _group_by_guest(rows: list[dict[str, Any]]) -> dict[str, list[str]]:
    lists: dict[str, list[str]] = {}
    for row in rows:
        lists.setdefault(str(row["guest_id"]), []).append(str(row["listing_id"]))
    return lists


def _measure_pss(server: psutil.Process) -> int:
    """Return the proportional set size of all processes, in which shared pages count once."""
    total_bytes = 0
    for process in [server, *server.children()]:
        with suppress(psutil.NoSuchProcess):
            total_bytes += process.memory_full_info().pss
    return total_bytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lake", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--minutes", type=float, default=10, help="duration of the soak test")
    parser.add_argument("--rate", type=float, default=50, help="its maximum requests per second")
    options = parser.parse_args()
    recommender = Recommender.open(options.lake)
    guests = recommender.guests(min_stays=2).shuffle(seed=0).head(2000).cast(pl.String).to_list()
    with tempfile.TemporaryDirectory() as directory:
        lake = Path(directory)
        publish_release(lake, recommender.model, Settings())
        if "latency" in options.parts:
            measure_latency(lake, guests)
        if "memory" in options.parts:
            measure_memory(lake, guests)
        if "soak" in options.parts:
            run_soak_test(lake, guests, options.minutes, options.rate)


if __name__ == "__main__":
    main()
