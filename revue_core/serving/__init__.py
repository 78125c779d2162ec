"""`Recommender`, its filters, ranked lists and explanations, and the batch export."""
