"""Files whose first bytes belie their ending."""

import re
from collections.abc import Collection

from muntin.core.errors import InputError

_OFFICE = {"docx", "pptx", "xlsx"}
_PAGE = re.compile(rb"(?:\xef\xbb\xbf)?\s{0,99}<(?:!doctype html|html)\b", re.I)
_SIGNATURES: dict[bytes, tuple[Collection[str], str]] = {  # With the endings under which each is read.
    b"%PDF-": (["pdf"], "it is a PDF; give it the ending .pdf"),
    b"PK\x03\x04": (_OFFICE, "it is an Office file or a zip archive; give it its own ending, or unpack it"),
    b"\xd0\xcf\x11\xe0": ([], "it is encrypted, or in the format of Office 2003; save a new copy without a password"),
    b"{\\rtf": ([], "it is Rich Text; save it as .docx or as plain text"),
}


def refuse_mislabelled(content: bytes, ending: str) -> None:
    for start, (endings, cause) in _SIGNATURES.items():
        if content.startswith(start) and ending not in endings:
            raise InputError(cause)
    if ending in ("pdf", "csv", "tsv", "json", "jsonl", "ndjson", *_OFFICE) and _PAGE.match(content):
        raise InputError("it is a web page, as a failed download leaves; fetch it again, or give it the ending .html")
