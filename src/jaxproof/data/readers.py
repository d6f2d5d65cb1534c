"""Reads the documents of a file in any format.

The content decides the format. The file's name counts only where the content leaves doubt, as
between a one-column CSV and plain text.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from jaxproof.data.documents import Document, ReadOptions
from jaxproof.data.formats import json_files, npy, tables, text
from jaxproof.data.formats.pair_records import NEEDS_PAIRS, PairRecordParser
from jaxproof.data.formats.records import RecordParser
from jaxproof.data.formats.source import DataFile
from jaxproof.data.formats.version1 import Version1RecordParser
from jaxproof.io.errors import InputError

_COMPRESSION_EXTENSIONS = ("gz", "gzip", "zst", "zstd")
# Not cs or pl, which also name a corpus of Czech or Polish, as in europarl.cs.
_MARKUP_AND_CODE = (
    "md markdown mdx rst tex adoc org html htm xml css yaml yml toml ini py pyi js jsx ts tsx "
    "c h cc cpp hpp cu java kt scala go rs rb php swift lua r jl hs sh bash ps1 sql"
)
_KIND_OF_EXTENSION = {
    **dict.fromkeys(("jsonl", "ndjson", "json"), "json"),
    **dict.fromkeys(("csv", "tsv"), "table"),
    **dict.fromkeys(("parquet", "arrow", "npy", "zip"), "binary"),
    **dict.fromkeys(_MARKUP_AND_CODE.split(), "whole"),
}
_PARQUET_MAGIC = re.compile(rb"PAR1[\x00-\x08\x15]")
_ARROW_MAGIC = (b"ARROW1\0\0", b"\xff\xff\xff\xff")  # The file format, and the stream format.
_NOT_PAIRS = f"{NEEDS_PAIRS}. To train on it, set objective to sft."
_UNPACK = "Unpack it, and give the files in it."
# What people give by mistake: each signature, with what the file is and the remedy.
_UNSUPPORTED = {
    rb"version https://git-lfs\S+\r?\noid ": "a Git LFS pointer, not the data. Run `git lfs pull`.",
    rb"PK\x03\x04.*(\[Content_Types]|_rels/|docProps/|xl/|opendocument)|\xd0\xcf\x11\xe0": (
        "an office document. Save it as CSV or text, in UTF-8."
    ),
    rb"PK\x03\x04.*\.npy": "an .npz archive. Save the one array of ids with numpy.save.",
    rb"PK\x03\x04|PK\x05\x06": f"a zip archive. {_UNPACK}",
    rb".{257}ustar(\0|  \0)": f"a tar archive. {_UNPACK}",
    rb"7z\xbc\xaf|Rar!\x1a": f"an archive. {_UNPACK}",
    rb"BZh\d1AY&SY|\xfd7zXZ|\x04\x22\x4d\x18": (
        "compressed with bzip2, xz or LZ4. Decompress it, or use gzip or zstd."
    ),
    rb"\x1f\x8b|\x28\xb5\x2f\xfd": "compressed twice. Decompress it once.",
    rb"%PDF-\d\.\d\s*[\r\n]": "a PDF. Save its text as UTF-8.",
    rb"SQLite format 3\0": "a SQLite database. Export the table as CSV.",
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded. Save it as JSONL, Parquet or .npy.",
}


def read_documents(
    path: Path,
    options: ReadOptions,
    *,
    as_ids: bool = False,
    on_bytes: Callable[[int], None] | None = None,
    on_unit: Callable[[str], None] | None = None,
) -> Iterator[Document]:
    """Stream the documents in `path`. A record that is dropped has the content None.

    `as_ids` says that the tokenizer is `passthrough`. `on_bytes` is told how much of the file on
    disk has been read, and `on_unit` what a document is, if the file is plain text.
    """
    source = DataFile(path, on_bytes)
    parser_class = Version1RecordParser if options.version == 1 else RecordParser
    parser = (PairRecordParser if options.format == "pairs" else parser_class)(
        path, options, as_ids
    )
    documents = (
        _read_binary(source, parser)
        or _read_records(source, parser)
        or _read_plain_text(source, parser, on_unit)
    )
    # An error in the first records is more useful than one about the file's size, so it goes first.
    yield from islice(documents, 2)
    source.look_ahead()
    yield from documents
    source.report_progress(1)


def reading_key(path: Path) -> str:
    """The kind of file that its extension claims: json, table, binary, whole or text.

    That is all that the name contributes to reading, so it is all that the token cache's key needs
    of it.
    """
    suffixes = [suffix.strip() for suffix in path.name.lower().lstrip(".").split(".")[1:]]
    last = next((each for each in reversed(suffixes) if each not in _COMPRESSION_EXTENSIONS), "")
    return _KIND_OF_EXTENSION.get(last, "text")


def _read_binary(source: DataFile, parser: RecordParser) -> Iterator[Document] | None:
    """None if the file is text."""
    magic = source.magic()
    if _PARQUET_MAGIC.match(magic) or magic.startswith(_ARROW_MAGIC):
        from jaxproof.data.formats import arrow  # Only these files pay for importing pyarrow.

        return arrow.read(source, parser)
    if magic.startswith(b"\x93NUMPY"):
        if parser.options.format == "pairs":
            raise InputError(f"{source.path} holds token ids, and {_NOT_PAIRS}")
        return npy.read(source)
    for signature, what in _UNSUPPORTED.items():
        if re.match(signature, magic, re.DOTALL):
            raise InputError(f"{source.path} is {what}")
    return None


def _read_records(source: DataFile, parser: RecordParser) -> Iterator[Document] | None:
    """None if the file is neither JSON nor a table."""
    kind = reading_key(source.path)
    without_progress = DataFile(source.path)
    head = next(without_progress.chunks(), "")
    start = head.lstrip("\ufeff").lstrip()
    is_json = kind == "json" and start.startswith(("{", "["))
    if is_json or json_files.holds_records(without_progress, start, parser):
        return json_files.read(source, start, parser)
    if kind == "table" and start:
        return tables.read(source, tables.find_header(source, head, parser), parser)
    if header := tables.sniff_header(head, parser):
        return tables.read(source, header, parser)
    if kind == "json":  # It is not JSON, and that reader's error says where.
        return json_files.read(source, start, parser)
    return None


def _read_plain_text(
    source: DataFile, parser: RecordParser, on_unit: Callable[[str], None] | None
) -> Iterator[Document]:
    kind = reading_key(source.path)
    unit = parser.options.text_unit
    problem = None
    if parser.options.format == "chat":
        problem = "this is plain text, not a conversation. Set data.format to auto."
    elif parser.options.format == "pairs":
        problem = f"this is plain text, and {_NOT_PAIRS}"
    elif kind not in ("text", "whole"):
        problem = "this is not what the file's name says. If it is plain text, name the file .txt."
    elif parser.as_ids and unit not in ("auto", "line"):
        problem = "token ids are one document on each line. Set data.text_unit to auto."

    if problem or parser.as_ids or (unit == "auto" and parser.options.version == 1):
        unit = "line"
    elif unit == "auto" and kind == "whole":
        unit = "file"
    elif unit == "auto":
        scan, source = source.split_progress()
        unit = text.detect_unit(scan)
    if on_unit:
        on_unit(unit)
    documents = text.read(source, unit)
    if problem and (first := next(documents, None)):  # An empty file is not a problem here.
        raise first.error(problem)
    return documents
