"""Decompress and decode a file, enforcing the size limits."""

import bz2
import lzma
import re
import zlib
from codecs import iterdecode
from collections.abc import Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import IO, cast
from zipfile import BadZipFile, ZipFile

import charset_normalizer
from isal import igzip, isal_zlib

from revue_core.common.errors import SourceError
from revue_core.common.logs import log
from revue_core.ingest.settings import MIB, FileSettings, SettingRequiredError
from revue_core.ingest.source_files import InputFile

BLOCK_BYTES = 4 * MIB
GZIP_MAGIC = b"\x1f\x8b"
ZIP_MAGIC = b"PK\x03\x04"
COMPRESSIONS_BY_MAGIC = {
    GZIP_MAGIC: ("gzip", igzip.open),
    b"\x28\xb5\x2f\xfd": ("zstd", zstd.open),
    b"\xfd7zXZ\x00": ("xz", lzma.open),
    **{b"BZh%d1AY" % level: ("bzip2", bz2.open) for level in range(1, 10)},
}
READ_FAILURES: tuple[type[Exception], ...] = (
    OSError,
    EOFError,
    BadZipFile,
    cast(type[Exception], isal_zlib.error),
    zlib.error,
    zstd.ZstdError,
    lzma.LZMAError,
)
UNICODE_ENCODINGS = ["utf_16", "utf_32"]
# charset-normalizer cannot distinguish single-byte encodings, so only one is passed to it:
# Windows-1252, unless many words then decode to mojibake such as £ódŸ or Gdañsk.
CP1250_MOJIBAKE_PATTERN = re.compile(
    r"[£¥¯][^\W\d]{3}|[a-zó][³¹¿¾Ÿ][a-zó¹³ê]|[a-zó]{3}[³¹¿Ÿ]|[a-zó³]Ÿ|[œŒ][clmnprw]|ñ([cs]|$)"
    r"|[ìù][a-z]|^È[a-z]{2}|è[kí]|eò$|ø[íá]|[a-z]{2}º[aeiotu]|\ufffd"
)
MIN_MOJIBAKE_FRACTION = 0.2
# Letters of ISO 8859-2, which shares its other letters with Windows-1250.
LATIN_2_LETTER_PATTERN = re.compile(rb"[a-z\xf3][\xb1\xb6\xbc]|[\xa6\xb6][a-z]")
# Accents and quotes in UTF-8. With one corrupt byte, such a file would be detected as Windows-1252.
UTF_8_LETTER_PATTERN = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80")
SMALL_FILE_SETTINGS = FileSettings(max_file_mib=128)


class CorruptArchiveError(SourceError):
    """A compressed file is truncated or corrupt."""


@contextmanager
def open_decompressed(path: InputFile) -> Iterator[IO[bytes]]:
    """Open `path`, detecting compression by magic number: a browser may decompress a download."""
    compression = None
    try:
        with path.open("rb") as file, ExitStack() as stack:
            stream: IO[bytes] = file
            prefix = file.peek()
            if prefix.startswith(ZIP_MAGIC):
                compression = "workbook or ZIP"
                stream = stack.enter_context(_open_zip_member(file, path))
            for magic, (name, open_stream) in COMPRESSIONS_BY_MAGIC.items():
                if prefix.startswith(magic):
                    compression, stream = name, open_stream(file)  # type: ignore[operator]
            yield stream
    except READ_FAILURES as error:
        if compression is None or getattr(error, "errno", None):
            raise SourceError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
        problem = "truncated" if isinstance(error, EOFError) else "corrupt"
        raise CorruptArchiveError(
            f"{path} is a {problem} {compression} file. Download it again."
        ) from None


def _open_zip_member(file: BufferedReader, path: InputFile) -> IO[bytes]:
    """Open the only file in a ZIP archive. A workbook is returned as it is."""
    archive = ZipFile(file)
    names = [name for name in archive.namelist() if not re.search(r"/$|^__MACOSX|(^|/)\.", name)]
    if "xl/workbook.xml" in names:
        file.seek(0)
        return file
    if len(names) != 1:
        raise SourceError(f"{path} is a ZIP archive of {len(names)} files. Unpack it.")
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # It is encrypted, or its compression method is unsupported.
        raise SourceError(f"Cannot unpack {path}: {error}.") from None


def read_blocks(path: InputFile, settings: FileSettings) -> Iterator[bytes]:
    """Yield decompressed blocks, and raise as soon as the size or row limit is exceeded."""
    byte_count = line_count = 0
    with open_decompressed(path) as file:
        while block := file.read(BLOCK_BYTES):
            byte_count += len(block)
            line_count += block.count(b"\n") or block.count(b"\r")
            settings.check_size(path, byte_count, line_count - 1)
            yield block


def read_utf8_blocks(path: InputFile, settings: FileSettings) -> Iterator[bytes]:
    """Yield the content transcoded to UTF-8, after a first pass that checks the limits."""
    sample = b""
    for block in read_blocks(path, settings):
        if not sample and not block.isascii():
            sample = block
    # A block may end within a character, but never after four ASCII bytes.
    end = len(sample)
    while len(sample) == BLOCK_BYTES and not sample[end - 4 : end].isascii():
        end -= 4
    encoding = settings.encoding or _detect_encoding(sample[:end], path)
    with open_decompressed(path) as file:
        blocks = iter(lambda: file.read(BLOCK_BYTES), b"")
        try:
            yield from (
                blocks if encoding == "utf_8" else map(str.encode, iterdecode(blocks, encoding))
            )
        except UnicodeError:
            raise create_decoding_error(path) from None


def read_small_text(path: Path) -> str:
    """Return the decoded content of a small file. It is read once, so `path` may be a pipe."""
    content = b"".join(read_blocks(path, SMALL_FILE_SETTINGS))
    return content.decode(_detect_encoding(content, path)).removeprefix("\ufeff")


def _detect_encoding(sample: bytes, path: InputFile) -> str:
    # charset-normalizer would reject valid UTF-8 that has unusual text.
    with suppress(UnicodeError):
        sample.decode()
        return "utf_8"
    candidates = [*UNICODE_ENCODINGS, _select_code_page(sample)]
    match = charset_normalizer.from_bytes(sample, cp_isolation=candidates).best()
    if (
        match is None
        or (match.encoding not in UNICODE_ENCODINGS and UTF_8_LETTER_PATTERN.search(sample))
        or (match.encoding == "cp1250" and LATIN_2_LETTER_PATTERN.search(sample))
    ):
        raise create_decoding_error(path)
    log.warning(
        "%s is not UTF-8; reading it as %s. If its accents are wrong, set reading.encoding.",
        path,
        match.encoding,
    )
    return match.encoding


def _select_code_page(sample: bytes) -> str:
    words = [
        word.decode("cp1252", "replace")
        for word in set(re.findall(rb"[A-Za-z\x80-\xff]+", sample))
        if word.decode("cp1252", "replace") != word.decode("cp1250", "replace")
    ]
    mojibake_count = sum(bool(CP1250_MOJIBAKE_PATTERN.search(word)) for word in words)
    return "cp1250" if mojibake_count > MIN_MOJIBAKE_FRACTION * len(words) else "cp1252"


def create_decoding_error(path: InputFile) -> SourceError:
    """Return the error for a file that is not text in a detectable encoding."""
    return SettingRequiredError(
        f"{path} is corrupt, or is not text in UTF-8, UTF-16, Windows-1252 or Windows-1250. "
        "Save it as UTF-8, or name its encoding in reading.encoding.",
        {"encoding": "ITS_ENCODING"},
    )
