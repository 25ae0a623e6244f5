"""A mod as one file's bytes, which is the form in which a store keeps it. Everything blocks."""

import io
import os
import zipfile
from typing import NamedTuple

from modhost._base.errors import LoadError
from modhost._base.text import printable
from modhost._packages.package import Package
from modhost._packages.reading import naming_errors, read_content, read_file, read_plugin
from modhost._packages.trees import Folder, check_size
from modhost_abi.limits import Limits

_LONGEST_FILENAME = 255


class Upload(NamedTuple):
    filename: str  # Its suffix gives the language, and it names a mod that has no manifest.
    content: bytes


def upload_of_bytes(filename: str | None, content: bytes) -> Upload:
    """A browser may send a whole path as the name."""
    if filename is None:
        raise ValueError('bytes need a filename=, such as "guard.py" or "guard.zip"')
    name = filename.replace("\\", "/").rpartition("/")[2]
    if not 0 < len(name) <= _LONGEST_FILENAME:
        raise LoadError(f"the file's name must have 1 to {_LONGEST_FILENAME} characters")
    return Upload(printable(name), content)


def upload_of_path(path: str | os.PathLike[str], limits: Limits) -> Upload:
    """A folder becomes a zip of just the files that loading it would read."""
    place = os.path.abspath(path)
    with naming_errors(place):
        if not os.path.isdir(place):
            return upload_of_bytes(os.path.basename(place), read_file(place, limits))
        folder = _NotingFolder(place, limits)
        name = read_plugin(folder, place, limits).name
        packed = zipped(folder.files)
        check_size("the packed folder", len(packed), limits, "zip_bytes")
        return Upload(f"{name}.zip", packed)


def zipped(files: dict[str, bytes]) -> bytes:
    """The same bytes for the same files, whatever their times, modes and order."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in sorted(files.items()):
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def read_upload(upload: Upload, limits: Limits) -> Package:
    try:
        return read_content(upload.filename, upload.content, None, limits)
    except LoadError as error:
        raise type(error)(printable(f"{upload.filename}: {error}")) from None


class _NotingFolder(Folder):
    def __init__(self, root: str, limits: Limits) -> None:
        super().__init__(root, limits)
        self.files: dict[str, bytes] = {}

    def read(self, path: str, limit: str) -> bytes:
        self.files[path] = super().read(path, limit)
        return self.files[path]
