"""Limits on the input of one call or request, and the score under which a suggestion is weak."""

MAX_K = 100  # suggestions for one draft
MAX_TEXT_LENGTH = 100_000  # characters
MAX_NAME_LENGTH = 500  # characters of a handle, a tag or a prefix
MAX_BATCH = 1_000  # drafts or posts in one request
MAX_BODY_BYTES = 4 * 2**20  # bytes of a request, unless its route has its own limit
MAX_TAGS = 300  # distinct hashtags of one post or draft; the real corpora have at most 46
DEFAULT_RATE_LIMIT = 1_200  # requests per minute of a scoped API token
WEAK_SCORE = 0.25  # applies to fusion, whose scores are probabilities
