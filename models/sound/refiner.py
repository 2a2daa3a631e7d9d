"""The paper's prompt refiner, on Flan-T5: it rewords a user's prompt as the kind of caption that training saw."""

from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

_LONGEST_TOKENS = 128
_QUESTION = """Rewrite each note as a short English sentence about what is heard.

Note: glass smash
Sentence: A glass is breaking.

Note: eine Katze miaut
Sentence: A cat is meowing.

Note: {}
Sentence:"""


def refine(prompt: str, source: str) -> str:
    """`source` is a hub name or a folder. The answer is the likeliest one, so it is the same every time."""
    tokenizer = AutoTokenizer.from_pretrained(source)
    model = AutoModelForSeq2SeqLM.from_pretrained(source, use_safetensors=True)
    question = tokenizer(
        _QUESTION.format(" ".join(prompt.split()[:_LONGEST_TOKENS])[: 8 * _LONGEST_TOKENS]), return_tensors="pt"
    )
    answer = model.generate(**question, max_new_tokens=40, do_sample=False)
    return str(tokenizer.decode(answer[0], skip_special_tokens=True)).strip() or prompt
