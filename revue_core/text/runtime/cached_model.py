"""A text model with cached outputs, run by ONNX Runtime or by torch.

torch and transformers take seconds to import, so they are imported only on a cache miss.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from revue_core.common.devices import select_device
from revue_core.common.files import compute_checksums
from revue_core.text.cache import CacheDirectory, CacheStats, open_cache_directory
from revue_core.text.runtime.cached_jobs import run_cached_job
from revue_core.text.runtime.onnx_model import OnnxModel
from revue_core.text.runtime.shard_execution import ShardProcessor
from revue_core.text.settings import EmbeddingSettings, ScoringSettings, TextModelSettings

# Part of the cache fingerprint: increment one when a code change alters that model's outputs.
EMBEDDING_VERSION = 1
SENTIMENT_VERSION = 2
GRAPH_FILE = "int8.onnx"
TOKENIZER_FILE = "tokenizer.json"

# Returns one output row per text.
PredictFunction = Callable[[list[str]], np.ndarray]


@dataclass(frozen=True)
class InferenceJob:
    """Computes each text's `output`: its stars, or its float16 vector viewed as uint16."""

    title: str
    settings: TextModelSettings
    identity: tuple[object, ...]
    """All inputs that determine an output, except the text."""
    _predictors: dict[int, PredictFunction] = field(default_factory=dict, compare=False, repr=False)
    """The loaded model, by thread count."""

    schema = pl.Schema({"output": pl.Float32})
    shard_size = 1024
    uses_threads = True

    @classmethod
    def from_settings(cls, title: str, settings: TextModelSettings) -> InferenceJob:
        """Build a job, identifying a hub model by name and a local model by file checksums."""
        assert settings.model, "settings.model must be resolved before the job is built."
        path = Path(settings.model)
        model_id = tuple(compute_checksums(path).items()) if path.is_dir() else settings.model
        is_embedding = isinstance(settings, EmbeddingSettings)
        version = EMBEDDING_VERSION if is_embedding else SENTIMENT_VERSION
        return cls(title, settings, (model_id, settings.max_tokens, settings.precision, version))

    def create_processor(self, directory: CacheDirectory, thread_count: int) -> ShardProcessor:
        """Load the model on the first call, and reuse it on later ones."""
        if thread_count not in self._predictors:
            self._predictors[thread_count] = _load_predictor(self.settings, directory, thread_count)
        predict = self._predictors[thread_count]
        if isinstance(self.settings, EmbeddingSettings):
            return lambda texts: _to_output_frame(predict(texts).astype(np.float16).view(np.uint16))
        return lambda texts: _to_output_frame(predict(texts)[:, 0])


@dataclass(frozen=True)
class CachedModel:
    """A text model that computes only the outputs that its cache directory lacks."""

    job: InferenceJob
    directory: CacheDirectory
    scoring: ScoringSettings
    cache_stats: CacheStats | None

    def predict(self, texts: pl.Series) -> pl.Series:
        """Return the output for each text, or null for a null text."""
        results = run_cached_job(self.job, texts, self.directory, self.scoring, self.cache_stats)
        return results["output"]

    def embed_texts(self, texts: pl.Series) -> np.ndarray:
        """Return a float16 row per text, or zeros for null. `texts` must not be all null."""
        outputs = self.predict(texts)
        assert isinstance(outputs.dtype, pl.Array)
        zero_vector = pl.Series(np.zeros((1, outputs.dtype.size), np.uint16))
        return outputs.fill_null(zero_vector).to_numpy().view(np.float16)


@contextmanager
def open_cached_model(
    title: str,
    settings: TextModelSettings,
    cache: Path | None,
    stage: str,
    scoring: ScoringSettings,
    cache_stats: CacheStats | None,
) -> Iterator[CachedModel]:
    """Open a model's cache directory. The model is loaded on the first cache miss.

    Args:
        title: The job's name in log messages.
        settings: The model, its token limit and its precision.
        cache: The text cache's root directory, or None to cache nothing.
        stage: The cache stage that holds the outputs.
        scoring: The worker count, or the Dask scheduler's address.
        cache_stats: If given, accumulates the cache's hits and misses.
    """
    job = InferenceJob.from_settings(title, settings)
    with open_cache_directory(cache, stage, job.identity) as directory:
        yield CachedModel(job, directory, scoring, cache_stats)


def ensure_onnx_export(settings: TextModelSettings, directory: CacheDirectory) -> tuple[Path, Path]:
    """Return the paths of the int8 graph and tokenizer in `directory`. Export them if missing."""
    graph_path = directory.path / GRAPH_FILE
    tokenizer_path = directory.path / TOKENIZER_FILE
    if not (graph_path.exists() and tokenizer_path.exists()):
        from revue_core.text.runtime.onnx_export import export_int8
        from revue_core.text.runtime.torch_models import load_torch_model

        model = load_torch_model(settings)
        with directory.write_atomically(TOKENIZER_FILE) as path:
            path.write_bytes(model.tokenizer.to_str().encode())
        graph = export_int8(model)
        with directory.write_atomically(GRAPH_FILE) as path:
            path.write_bytes(graph)
    return graph_path, tokenizer_path


def _load_predictor(
    settings: TextModelSettings, directory: CacheDirectory, thread_count: int
) -> PredictFunction:
    device = select_device()
    if settings.precision == "int8" and device == "cpu":
        graph_path, tokenizer_path = ensure_onnx_export(settings, directory)
        return OnnxModel(graph_path, tokenizer_path.read_bytes(), thread_count).predict

    import torch

    from revue_core.text.runtime.torch_models import load_torch_model

    dtype = torch.float32 if settings.precision == "fp32" else torch.float16
    return load_torch_model(settings).to(device, dtype).predict


def _to_output_frame(outputs: np.ndarray) -> pl.DataFrame:
    return pl.Series("output", outputs).to_frame()
