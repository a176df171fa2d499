"""Keeps the secrets typed into a field in the kernel, and a mask in their place.

A field's text is widget state, which Jupyter can save in the notebook.
"""

import itertools
import re
from collections.abc import Callable, Collection, Iterator

from rayjob_widgets.model.errors import InvalidInputError
from rayjob_widgets.secrets.detection import NO_MARKS, Marks, find_in_urls, find_secrets
from rayjob_widgets.secrets.masking import MASK, Span, merged, secret_spans
from rayjob_widgets.spec.parsing.typed_text import statements

_DOT = MASK[0]
_ANY_MASK = re.compile(f"({_DOT}{{2,}})")
_WORD_BEFORE = re.compile(r"""\S*[ \t]*["']?\Z""")
_WORD_AFTER = re.compile(r"""@[^\s/"']*|[^\s"'&;,]*""")
# Wherever it stands, since comments and malformed lines hold secrets too.
_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,200})(?:["']?\s*[=:]+\s*|(?<=[A-Z]{3})\s+)(?=[^=:\s])"""
)

# A mask between the words beside it. A password returns only to the host, or the option, for
# which it was typed.
_Place = tuple[str, str, str]


class SecretMask:
    """For a field of variables, ``is_secret`` tells by name and value which to hide."""

    def __init__(
        self, *, is_secret: Callable[[str, str, Marks], bool] | None = None, has_urls: bool = False
    ) -> None:
        self._is_secret, self._has_urls = is_secret, has_urls
        # What the form's other fields say is secret.
        self.secrets: Collection[str] = ()
        self.marks = NO_MARKS
        self._originals: dict[_Place, str] = {}

    def hide(self, text: str) -> str:
        if self._is_secret:  # As its parser reads it.
            text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        plain, spans, taken = self._revealed(text)
        spans += (span for span in self._spans(plain) if _DOT * 2 not in plain[slice(*span)])
        # Two masks that touch would read as one.
        edges = [edge for start, end in merged(spans, joins=True) for edge in (start, end)]
        pieces = [plain[start:end] for start, end in itertools.pairwise([0, *edges, len(plain)])]
        for index in range(1, len(pieces), 2):
            secret, mask = pieces[index], MASK
            # Two secrets in like places must not share a mask.
            while (place := _place(pieces, index, mask)) in taken and (
                self._originals[place] != secret
            ):
                mask += _DOT
            self._originals[place], pieces[index] = secret, mask
            taken.add(place)
        return "".join(pieces)

    def reveal(self, text: str, field: str) -> str:
        plain, _, _ = self._revealed(text)
        if _DOT * 2 in plain:
            raise InvalidInputError(
                "A hidden secret was edited, or was not stored. Type it again in full.", field
            )
        return plain

    def _revealed(self, text: str) -> tuple[str, list[Span], set[_Place]]:
        """Returns the text with the secrets that are known, their spans, and their places."""
        plain, spans, places = "", [], set()
        pieces = _ANY_MASK.split(text)
        for index, piece in enumerate(pieces):
            if index % 2 and (place := _place(pieces, index, piece)) in self._originals:
                spans.append((len(plain), len(plain := plain + self._originals[place])))
                places.add(place)
            else:
                plain += piece
        return plain, spans, places

    def _spans(self, text: str) -> Iterator[Span]:
        yield from secret_spans(text, self.secrets)
        for found in [
            *find_secrets(text, self.marks),
            *find_in_urls(text, is_loose=self._has_urls),
        ]:
            yield found.start, found.end
        if self._is_secret is None:
            return
        end = 0
        for statement in statements(text):
            written = statement.original.string.strip()
            start = text.find(written, end)
            end = start + len(written)
            values = [(named["name"], named.end()) for named in _NAMED_VALUE.finditer(written)]
            for name, offset in [*values, ("", 0)]:  # A secret may lack its name.
                if written and self._is_secret(name, written[offset:].strip("\"', "), self.marks):
                    yield start + offset, end
                    break


def _place(pieces: list[str], index: int, mask: str) -> _Place:
    before = _WORD_BEFORE.search(pieces[index - 1].rpartition(_DOT * 2)[2][-200:])
    after = _WORD_AFTER.match(pieces[index + 1].partition(_DOT * 2)[0])
    assert before is not None
    assert after is not None
    return before[0], mask, after[0]
