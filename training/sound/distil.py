"""Distilling Flan-T5 into the word table of `edge`.

Flan-T5 reads each word once. CVALP trains a projection of what it reads, and the table keeps every word's result, so a
word that no caption had still lands near those that Flan-T5 finds like it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from ...common.errors import SemlinkError, needs_extra
from ...common.progress import tracked
from ...models.sound.edge.encoders import VOCABULARY_WORDS, WordTable, pooled_words
from ...runtime.sound.text.prompts import word_key, words_of

_WORD_START = "\N{LOWER ONE EIGHTH BLOCK}"
_BATCH_WORDS = 256


class WordTeacher(nn.Module):
    meanings: Tensor

    def __init__(self, source: str, wanted: Iterable[str], feature_width: int) -> None:
        """The `wanted` words get a row first, and then Flan-T5's own, the commonest first."""
        super().__init__()
        words, meanings = _read_words(source, wanted)
        self.word_keys = torch.tensor([-1] * (VOCABULARY_WORDS - len(words)) + list(map(word_key, words)))
        self.register_buffer("meanings", nn.functional.pad(meanings, (0, 0, VOCABULARY_WORDS - len(words), 0)), False)
        self.projection = nn.Linear(meanings.shape[1], feature_width + 1)
        nn.init.normal_(self.projection.weight, std=1e-3)

    def forward(self, tokens: Tensor, token_mask: Tensor, blur: Tensor) -> Tensor:
        """`blur` is noise on each word's meaning, which teaches the projection to take near words for one another."""
        return pooled_words(self.projection(self.meanings[tokens] + blur), token_mask)

    @torch.no_grad()
    def fill(self, table: WordTable) -> None:
        table.keys.copy_(self.word_keys)
        table.table.copy_(self.projection(self.meanings))


def _read_words(source: str, wanted: Iterable[str]) -> tuple[list[str], Tensor]:
    with needs_extra("train", "Distilling the text encoder"):
        from transformers import AutoTokenizer, T5EncoderModel
    try:
        tokenizer = AutoTokenizer.from_pretrained(source)
        encoder = T5EncoderModel.from_pretrained(source, use_safetensors=True).eval()
    except (OSError, ValueError) as error:
        raise SemlinkError(f"Cannot load Flan-T5 from {source}. Give --text-model a hub name or a folder.") from error
    pieces = sorted(tokenizer.get_vocab().items(), key=lambda entry: entry[1])
    own = (word for piece, _ in pieces if piece[0] == _WORD_START for word in words_of(piece) if len(word) > 2)
    words = sorted(list({word_key(word): word for word in (*wanted, *own)}.values())[:VOCABULARY_WORDS], key=word_key)
    # Words of one length go together, since padding would take most of the time.
    order = sorted(range(len(words)), key=lambda index: len(tokenizer.tokenize(words[index])))
    meanings = torch.zeros(len(words), 2 * encoder.config.d_model)
    for start in tracked("Reading words", range(0, len(words), _BATCH_WORDS)):
        rows = order[start : start + _BATCH_WORDS]
        batch = tokenizer([words[row] for row in rows], padding=True, return_tensors="pt")
        is_word = (batch.attention_mask.bool() & (batch.input_ids != tokenizer.eos_token_id))[..., None]
        with torch.no_grad():
            layers = encoder.get_input_embeddings()(batch.input_ids), encoder(**batch).last_hidden_state
            meanings[rows] = torch.cat([nn.functional.normalize((layer * is_word).sum(1)) for layer in layers], 1)
    return words, (meanings - meanings.mean(0)) / meanings.std(0).clamp(min=1e-6)
