"""Tiny BERT models with seeded weights, so that pipeline tests need no download."""

import string
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from transformers import BertConfig, BertForSequenceClassification, BertModel, BertTokenizer

HIDDEN_SIZE = 32
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
LETTERS = string.ascii_lowercase + string.digits + "абвгдежзиклмнопрстуфхцчшщъыьэюя"
# One token for each pair of letters keeps sequences short and distinguishes most words.
WORD_PIECES = [*LETTERS, *(a + b for a in string.ascii_lowercase for b in string.ascii_lowercase)]
KANA_AND_HAN = [chr(code) for code in (*range(0x3041, 0x3100), *range(0x4E00, 0xA000, 3))]
TOKENS = [*SPECIAL_TOKENS, *WORD_PIECES, *(f"##{piece}" for piece in WORD_PIECES), *KANA_AND_HAN]


def write_tiny_models(directory: Path) -> tuple[Path, Path]:
    """Save an embedding model and a sentiment model in `directory`, and return their paths."""
    embedding_path = directory / "tiny-embedding"
    sentiment_path = directory / "tiny-sentiment"
    vocabulary = {token: token_id for token_id, token in enumerate(TOKENS)}
    tokenizer = BertTokenizer(vocabulary, model_max_length=128)
    config = BertConfig(
        vocab_size=len(TOKENS),
        hidden_size=HIDDEN_SIZE,
        intermediate_size=HIDDEN_SIZE,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=128,
        num_labels=5,
        # BERT's usual 0.02 would give every text nearly the same output.
        initializer_range=0.2,
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        models = {
            embedding_path: BertModel(config),
            sentiment_path: BertForSequenceClassification(config),
        }
    for path, model in models.items():
        # Without position embeddings, texts that share words get similar outputs.
        torch.nn.init.zeros_(model.base_model.embeddings.position_embeddings.weight)
        torch.nn.init.zeros_(model.base_model.embeddings.token_type_embeddings.weight)
        model.save_pretrained(path)
        tokenizer.save_pretrained(path)
    embedding_model = SentenceTransformer(str(embedding_path), device="cpu")
    embedding_model.save(str(embedding_path), create_model_card=False)
    return embedding_path, sentiment_path
