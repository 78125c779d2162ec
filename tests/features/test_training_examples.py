import numpy as np

from revue_core.features.guest_histories import build_histories
from revue_core.features.training_examples import sample_training_examples


def test_each_nightly_example_has_a_warm_guest_and_targets_their_next_first_visit(full_dataset):
    examples = sample_training_examples(
        full_dataset, max_count=2000, max_lead_days=180, rng=np.random.default_rng(0)
    )
    examples = examples[~examples.context.is_in_session]
    assert build_histories(full_dataset, examples.guest_indices, examples.as_of_days).is_warm.all()

    is_first_visit = full_dataset.stay_is_first_visit
    visit_guests = full_dataset.stay_guest_indices[is_first_visit]
    visit_days = full_dataset.stay_days[is_first_visit]
    visit_listings = full_dataset.stay_listing_indices[is_first_visit]
    lead_days = []
    for guest_index, as_of_day, listing_index in zip(
        examples.guest_indices, examples.as_of_days, examples.listing_indices, strict=True
    ):
        is_later_visit = (visit_guests == guest_index) & (visit_days >= as_of_day)
        next_day = visit_days[is_later_visit].min()
        assert listing_index in visit_listings[is_later_visit & (visit_days == next_day)]
        lead_days.append(next_day - as_of_day)
    assert (min(lead_days), max(lead_days)) == (0, 180)
