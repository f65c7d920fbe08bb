"""Read the sheets of an Excel workbook as CSV text."""

import io
import warnings
import zipfile
from pathlib import Path

import pandas as pd

from abkit.errors import AbkitError
from abkit.formats.text import MB, read_bytes


def read_sheets(path: Path, limit: int) -> dict[str, str]:
    """Return each sheet by its name, with one line for each of its rows. `limit` also holds for the unpacked size."""
    content = io.BytesIO(read_bytes(path, limit))
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > limit:
            raise AbkitError(f"{path}: unpacked, it is larger than the limit of {limit // MB} MB. Save it as CSV.")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of styles that openpyxl does not know
            sheets = pd.read_excel(content, None, header=None, dtype=object, keep_default_na=False, engine="openpyxl")
    except AbkitError:
        raise
    except Exception as error:  # a damaged workbook can raise nearly anything
        raise AbkitError(
            f"{path}: cannot read it as a workbook ({error}). Save it again with no password, as .xlsx or CSV."
        ) from None
    return {
        name: sheet.replace(r"[\r\n]+", " ", regex=True).to_csv(header=False, index=False, lineterminator="\n")
        for name, sheet in sheets.items()
    }
