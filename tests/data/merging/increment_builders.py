"""Small increments as CSV text, and a merger for them."""

from revue_core.data.settings import ReadingSettings
from revue_core.evaluation.settings import GateSettings
from revue_core.lake.increment_merger import IncrementMerger

# One cancellation or taken night is a large fraction of so few rows.
LENIENT_GATE = GateSettings(min_kept_stays=0, min_kept_free_nights=0)
LISTINGS = "id,lat,lng,price,min_nights\n1,10.5,20.5,80,2\n2,10.6,20.6,90,1\n"
BOOKINGS = "guest_id,listing_id,status,booked_on,check_in\n"
FIRST_STAY = BOOKINGS + "7,1,Confirmed,2025-01-20,2025-03-14\n"


def create_merger(lake=None, gate=LENIENT_GATE, **reading):
    return IncrementMerger(ReadingSettings(mode="incremental", **reading), gate, lake)


def write_files(directory, **tables):
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in tables.items():
        (directory / f"{name}.csv").write_text(text)
    return directory
