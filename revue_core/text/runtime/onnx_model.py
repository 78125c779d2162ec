"""Run an exported text model in ONNX Runtime."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

TOKENS_PER_BATCH = 256

TokenIds = tuple[int, ...]


class OnnxModel:
    """An ONNX graph from token ids to one output row per text, and its tokenizer.

    Each batch runs on one thread. It holds one text or, if the graph has a batch axis, several
    of equal length, so that no text's output depends on the rest of its batch.

    Args:
        graph: The serialised graph, or its file.
        tokenizer: The tokenizer's JSON, with truncation enabled.
        thread_count: The number of batches that run concurrently.
    """

    def __init__(self, graph: bytes | Path, tokenizer: bytes, thread_count: int = 1) -> None:
        # Imported lazily: most commands that open a release never embed a text.
        import onnxruntime
        from tokenizers import Tokenizer

        # In case the caller imported it before `revue_core` set ORT_DISABLE_TELEMETRY.
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        # Free the session's copy of the graph, which it needs only to change providers.
        self._session._model_bytes = None
        self._tokenizer = Tokenizer.from_buffer(tokenizer)
        self._max_tokens = (self._tokenizer.truncation or {})["max_length"]
        self._thread_count = thread_count
        self._has_batch_axis = self._session.get_inputs()[0].shape[0] != 1

    def predict(self, texts: list[str]) -> np.ndarray:
        """Return one float32 row per text. Texts equal after truncation are computed once."""
        if not texts:
            return self.predict([""])[:0]
        if len(texts) == 1:  # For one search phrase, starting a thread would dominate the latency.
            return self._run_batch([self._tokenise_text(texts[0])])
        sequences = [self._tokenise_text(text) for text in texts]
        batches = list(self._batch_by_length(set(sequences)))
        with ThreadPoolExecutor(self._thread_count) as pool:
            outputs = chain.from_iterable(pool.map(self._run_batch, batches))
            output_by_sequence = dict(zip(chain.from_iterable(batches), outputs, strict=True))
        return np.array([output_by_sequence[sequence] for sequence in sequences])

    def _batch_by_length(self, sequences: set[TokenIds]) -> Iterator[list[TokenIds]]:
        """Yield batches of equal-length sequences, longest first for load balancing."""
        for length, group in groupby(sorted(sequences, key=len, reverse=True), len):
            batch_size = max(TOKENS_PER_BATCH // length, 1) if self._has_batch_axis else 1
            while batch := list(islice(group, batch_size)):
                yield batch

    def _tokenise_text(self, text: str) -> TokenIds:
        # The tokenizer truncates only after reading the whole text. Each word is at least one
        # token, so truncating by words first gives the same ids.
        prefix = " ".join(text.split(" ", self._max_tokens)[: self._max_tokens])
        return tuple(self._tokenizer.encode(prefix).ids)

    def _run_batch(self, batch: list[TokenIds]) -> np.ndarray:
        return self._session.run(None, {"token_ids": np.array(batch, np.int64)})[0]
