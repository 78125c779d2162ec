"""The embedding and sentiment models in torch. Each maps token ids to one output row per text."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from tokenizers import Tokenizer
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils.logging import set_tqdm_hook

from revue_core.common.errors import SettingsError
from revue_core.common.logs import log
from revue_core.text.runtime.star_labels import map_labels_to_stars
from revue_core.text.settings import MODEL_REVISIONS, EmbeddingSettings, TextModelSettings

HUB_TIMEOUT_SECONDS = 10
BATCH_SIZE_BY_DEVICE = {"cpu": 16, "cuda": 128}
MAX_CAUSE_CHARACTERS = 200


class TorchTextModel(torch.nn.Module):
    """A pretrained model and its tokenizer, for inference.

    Args:
        model: The pretrained model.
        tokenizer: Its transformers tokenizer.
        token_limits: Texts are truncated to the smallest of these that is not None.
    """

    exports_batch_axis = False
    """Int8 batching needs per-token scales, so it is faster only for a memory-bound model."""

    def __init__(self, model: torch.nn.Module, tokenizer: Any, *token_limits: int | None) -> None:
        super().__init__()
        # If its files are missing, transformers builds a tokenizer with only special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_ids):
            raise ValueError("its tokenizer's files are missing")
        self.model = model.float()
        self.padding_id = tokenizer.pad_token_id or 0
        self.tokenizer: Tokenizer = tokenizer.backend_tokenizer
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(min(filter(None, token_limits)))
        self.eval().requires_grad_(False)

    @torch.inference_mode()
    def predict(self, texts: list[str]) -> np.ndarray:
        """Return one float32 row per text. Texts are batched by length, to minimise padding."""
        device = next(self.parameters()).device
        sequences = [torch.tensor(encoding.ids) for encoding in self.tokenizer.encode_batch(texts)]
        lengths, order = torch.tensor([len(sequence) for sequence in sequences]).sort(stable=True)
        batch_size = BATCH_SIZE_BY_DEVICE[device.type]
        outputs = []
        for batch_indices, batch_lengths in zip(
            order.split(batch_size), lengths.split(batch_size), strict=True
        ):
            token_ids = torch.nn.utils.rnn.pad_sequence(
                [sequences[index] for index in batch_indices.tolist()],
                batch_first=True,
                padding_value=self.padding_id,
            )
            mask = torch.arange(token_ids.shape[1]) < batch_lengths[:, None]
            outputs.append(self(token_ids.to(device), mask.long().to(device)))
        return torch.cat(outputs).cpu()[order.argsort()].numpy()


class EmbeddingModel(TorchTextModel):
    """Outputs a unit vector, with the sentence-transformers model's own pooling."""

    def forward(self, token_ids: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        features = {"input_ids": token_ids}
        if mask is not None:
            features["attention_mask"] = mask
        return torch.nn.functional.normalize(self.model(features)["sentence_embedding"].float())


class SentimentModel(TorchTextModel):
    """Outputs the expected stars, with the classifier's labels spaced evenly from 1 to 5."""

    exports_batch_axis = True

    def __init__(self, model: Any, tokenizer: Any, *token_limits: int | None) -> None:
        super().__init__(model, tokenizer, *token_limits)
        labels = [label for _, label in sorted(model.config.id2label.items())]
        self.stars = torch.nn.Buffer(torch.tensor(map_labels_to_stars(labels)))

    def forward(self, token_ids: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        logits = self.model(input_ids=token_ids, attention_mask=mask).logits
        probabilities = logits.float().softmax(-1)
        # Sum in float64: the summation order varies with the batch, which float32 would expose.
        return (probabilities * self.stars).double().sum(-1, keepdim=True).float().clamp(1, 5)


def load_torch_model(settings: TextModelSettings) -> TorchTextModel:
    """Load `settings.model` from its directory, from the download cache, or else from the hub.

    Raises:
        SettingsError: The model cannot be found or loaded.
    """
    name = str(settings.model)
    log.info("Loading the text model %s", name)
    # Disable transformers' own progress bars, but not those of downloads.
    previous_hook = set_tqdm_hook(
        lambda tqdm, args, kwargs: tqdm(*args, **kwargs | {"disable": True})
    )
    try:
        return _load_model(name, settings.max_tokens, isinstance(settings, EmbeddingSettings))
    finally:
        set_tqdm_hook(previous_hook)


def _load_model(name: str, max_tokens: int | None, is_embedding: bool) -> TorchTextModel:
    load = _load_embedding_model if is_embedding else _load_sentiment_model
    is_directory = Path(name).is_dir()
    # A download by transformers alone lacks modules.json, which configures the pooling.
    required_file = "modules.json" if is_embedding else "config.json"
    with suppress(Exception):
        if huggingface_hub.try_to_load_from_cache(
            name, required_file, revision=MODEL_REVISIONS.get(name)
        ):
            return load(name, max_tokens, offline=True)

    hub_error = None if is_directory else _probe_hub(name)
    # sentence-transformers resolves a bare name in its own namespace, if the hub lacks it as given.
    if is_embedding and hub_error and "/" not in name:
        hub_error = _probe_hub(f"sentence-transformers/{name}")
    try:
        return load(name, max_tokens, offline=is_directory or hub_error is not None)
    except Exception as error:  # These libraries raise a dozen unrelated exception types.
        cause = str(hub_error or error).strip().partition("\n")[0][:MAX_CAUSE_CHARACTERS]
        if hub_error:
            cause = f"there is no such directory, and the Hugging Face hub request failed: {cause}"
        raise SettingsError(f"Cannot load the text model {name!r}: {cause}") from error


def _probe_hub(name: str) -> Exception | None:
    """Request the model once, and return any error. The libraries would retry for minutes."""
    try:
        config_url = huggingface_hub.hf_hub_url(
            name, "config.json", revision=MODEL_REVISIONS.get(name)
        )
        huggingface_hub.get_hf_file_metadata(config_url, timeout=HUB_TIMEOUT_SECONDS)
    except Exception as error:
        return error
    return None


def _load_embedding_model(name: str, max_tokens: int | None, offline: bool) -> TorchTextModel:
    model = SentenceTransformer(
        name, device="cpu", revision=MODEL_REVISIONS.get(name), local_files_only=offline
    )
    # sentence-transformers' model card refers back to the model. That reference cycle would keep
    # the weights in memory until the next garbage collection, and only saving needs the card.
    model.model_card_data.model = None
    return EmbeddingModel(
        model, model.tokenizer, max_tokens, model.max_seq_length, _count_positions(model)
    )


def _load_sentiment_model(name: str, max_tokens: int | None, offline: bool) -> TorchTextModel:
    options: dict[str, Any] = {"revision": MODEL_REVISIONS.get(name), "local_files_only": offline}
    model, loading_info = AutoModelForSequenceClassification.from_pretrained(
        name, output_loading_info=True, **options
    )
    # transformers would initialise a missing classification head with random weights.
    if loading_info["missing_keys"] or model.config.num_labels < 2:
        raise ValueError("it is not a trained classifier")
    tokenizer = AutoTokenizer.from_pretrained(name, **options)
    return SentimentModel(
        model,
        tokenizer,
        max_tokens,
        tokenizer.model_max_length,
        getattr(model.config, "max_position_embeddings", None),
        _count_positions(model),
    )


def _count_positions(model: torch.nn.Module) -> int | None:
    """Count the usable position embeddings. In RoBERTa they start after the padding index."""
    for name, module in model.named_modules():
        if name.endswith(".position_embeddings") and isinstance(module, torch.nn.Embedding):
            first_position = 0 if module.padding_idx is None else module.padding_idx + 1
            return module.num_embeddings - first_position
    return None
