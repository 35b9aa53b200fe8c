"""Converts the HTML of a post to the text that its author typed, and its hashtag links."""

from html.parser import HTMLParser
from typing import NamedTuple

_BLOCK_ELEMENTS = {"p", "blockquote", "pre", "ul", "ol", "div", "h1", "h2", "h3", "h4", "h5", "h6"}


class HtmlPost(NamedTuple):
    """The plain text of a post, and the text of each hashtag link without "#"."""

    text: str
    tags: list[str]


class _PostParser(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.segments: list[str] = []
        self.tags: list[str] = []
        self._link_start: int | None = None
        self._is_in_quote_link = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        # Links and hashtags are split over spans, so inline elements add no whitespace.
        if tag in ("br", "li"):
            self.segments.append("\n")
        elif tag == "a":
            self._link_start = len(self.segments)
        elif tag in _BLOCK_ELEMENTS:
            self._end_paragraph()
            # Mastodon adds a paragraph "RE: <link>" to a quote post.
            self._is_in_quote_link = ("class", "quote-inline") in attrs

    def handle_endtag(self, tag: str) -> None:
        if tag == "a" and self._link_start is not None:
            words = "".join(self.segments[self._link_start :]).split()
            self._link_start = None
            name = words[0][1:] if len(words) == 1 and words[0][0] in "#＃" else ""
            if name and not name.isdigit():
                self.tags.append(name)
        elif tag in _BLOCK_ELEMENTS:
            self._end_paragraph()
            self._is_in_quote_link = False

    def handle_data(self, data: str) -> None:
        if not self._is_in_quote_link:
            self.segments.append(data)

    def _end_paragraph(self) -> None:
        if self.segments[-1:] != ["\n\n"]:
            self.segments.append("\n\n")


def parse_html(content: str) -> HtmlPost:
    """Return the text and the linked hashtags of the HTML fragment `content`.

    >>> parse_html('<p>Fish &amp; chips</p><p><a href="…">#<span>lunch</span></a></p>')
    HtmlPost(text='Fish & chips\\n\\n#lunch', tags=['lunch'])
    """
    parser = _PostParser()
    # In HTML, "<![" starts a comment, but it fails an assertion in the standard parser.
    parser.feed(content.replace("<![", "<!--["))
    parser.close()
    return HtmlPost("".join(parser.segments).strip(), parser.tags)
