"""Text processing: hashtag rules, normalization and tokenization."""
