import numpy as np

from revue_core.retrieval.collaborative import compute_collaborative_vectors
from tests.training.builders import replace_stays


def test_vectors_separate_guest_communities_and_shrink_with_few_visits(demo_dataset):
    rng = np.random.default_rng(0)
    # Three communities of guests, each of which stays within its own ten listings.
    community_stays = [
        (guest_id, 10 * (guest_id % 3) + offset, 0)
        for guest_id in range(300)
        for offset in rng.permutation(10)[:4]
    ]
    linking_stays = [(1, 0, 0), (2, 0, 0)]  # Listing 0 connects the communities.
    stay_at_rare_listing = (0, 30, 0)
    stay_of_one_time_guest = (999, 31, 0)
    stay_on_as_of_day = (0, 32, 9)
    special_stays = [stay_at_rare_listing, stay_of_one_time_guest, stay_on_as_of_day]
    dataset = replace_stays(demo_dataset, [*community_stays, *linking_stays, *special_stays])
    vectors = compute_collaborative_vectors(dataset, 2, dataset.as_of_day - 1)

    similarities = vectors[1:30] @ vectors[1:30].T
    communities = np.arange(1, 30) // 10
    is_same_community = communities[:, None] == communities
    assert similarities[is_same_community].min() > 0.7
    assert similarities[~is_same_community].max() < 0.1
    assert 0.1 < vectors[30] @ vectors[1] < 0.2
    assert not vectors[31:].any()
