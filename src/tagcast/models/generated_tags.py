"""Generated tags: phrases of a draft that nobody has used as a tag yet.

A generated tag has an id below MISSING_ID, which encodes its position in the draft's words.
"""

from tagcast.models.kernels.arrays import MISSING_ID
from tagcast.text.phrases import MAX_PHRASE_WORDS, format_phrase
from tagcast.text.tokenizer import tokenize_with_case

FIRST_GENERATED_ID = MISSING_ID - 1
# The id is FIRST_GENERATED_ID - (first word * WORD_STRIDE + (word count - 1) * 2 + form).
WORD_STRIDE = 2 * MAX_PHRASE_WORDS


def get_generated_name(tag: int, text: str) -> str:
    """Return the spelling of the generated `tag` of the draft `text`."""
    first_word, remainder = divmod(FIRST_GENERATED_ID - tag, WORD_STRIDE)
    extra_words, form = divmod(remainder, 2)
    return format_phrase(tokenize_with_case([text]), first_word, extra_words + 1, form)
