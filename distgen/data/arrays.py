"""NumPy's .npz files."""

import io
import zlib
from zipfile import BadZipFile, ZipFile

from distgen.data.limits import require_room
from distgen.data.tables import InputFile

#: What reading a damaged one raises. A header that claims an absurd shape gives the last two.
DAMAGED = (
    KeyError,
    ValueError,
    TypeError,
    IndexError,
    EOFError,
    BadZipFile,
    zlib.error,
    MemoryError,
    OverflowError,
)


def open_arrays(file: InputFile) -> io.BytesIO:
    """The content, for `numpy.load`, unless the arrays that it lists cannot be held once unpacked."""
    with file.open() as stream:
        content = io.BytesIO(stream.read())
    with ZipFile(content) as archive:
        require_room(sum(member.file_size for member in archive.infolist()), file.name)
    content.seek(0)
    return content
