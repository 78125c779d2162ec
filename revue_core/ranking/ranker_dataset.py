"""Build the ranker's training data: mined triplets with their pair features."""

import numpy as np

from revue_core.common.threads import map_in_threads
from revue_core.features.dropout import build_training_histories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.pair_features import PairFeatureExtractor
from revue_core.features.settings import PairSettings
from revue_core.ranking.ranking_artefacts import RankerDataset, Triplets

LISTS_PER_BATCH = 1024


def build_ranker_dataset(
    dataset: InteractionDataset, triplets: Triplets, settings: PairSettings
) -> RankerDataset:
    """Compute the point-in-time features of every guest-listing pair in `triplets`.

    Args:
        dataset: The dataset that `triplets` were mined from.
        triplets: The lists to featurise, each as of its own day.
        settings: The signals to compute.
    """
    extractor = PairFeatureExtractor(dataset, settings)
    features = np.empty((*triplets.listing_indices.shape, len(extractor.names)), np.float32)

    def fill_batch(start: int) -> None:
        batch = slice(start, start + LISTS_PER_BATCH)
        examples = triplets.examples[batch]
        histories = build_training_histories(
            dataset, examples.guest_indices, examples.as_of_days, examples.context
        )
        # Padding gets the features of listing 0, and is masked in the loss.
        listing_indices = triplets.listing_indices[batch].clip(min=0).astype(np.int64)
        features[batch] = extractor(histories, listing_indices, triplets.affinities[batch])

    map_in_threads(fill_batch, range(0, len(triplets), LISTS_PER_BATCH), "Pair features")
    return RankerDataset(
        triplets=triplets,
        pair_features=features,
        feature_names=extractor.names,
        settings=settings,
        signals=extractor.signal_specs,
        initial_weights=extractor.start_weights,
    )
