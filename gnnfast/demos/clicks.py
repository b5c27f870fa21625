"""Click and purchase logs in the layout of the RecSys Challenge 2015: read from files, or generated."""

import glob
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np

from .errors import UserError

COLUMNS = {
    "clicks": ("session", "time", "item", "category"),
    "buys": ("session", "time", "item", "price", "quantity"),
}
# A cast alone would round 1.5, and would accept an id that a spreadsheet has cut to 2.1E+11.
WHOLE = "CASE WHEN regexp_full_match({0}, ' *-?[0-9]+(\\.0*)? *') THEN try_cast({0} AS BIGINT) END"
# The bits of a row's `faults`: session, time or item is unreadable; it has too few or too many fields.
FAULTS = (
    "its session is not a whole number",
    "its time is not an ISO 8601 time",
    "its item is not a whole number",
)
HEADER, SHORT, LONG = 7, 8, 16


class Log(NamedTuple):
    """One entry per click, and the sessions that bought something."""

    session: np.ndarray
    time: np.ndarray
    item: np.ndarray
    buyers: np.ndarray


def read_log(clicks: Path, buys: Path) -> Log:
    """Read both files. DuckDB works out the separator; rows of text above the data are a header."""
    buyers = _read(buys, "buys")[0]
    return Log(*_read(clicks, "clicks"), buyers)


def _read(path: Path, kind: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if not path.is_file():
        raise UserError(f"The {kind} file {path} does not exist or is not a file.")
    fields = len(COLUMNS[kind])
    layout = f"A {kind} file has the {fields} columns {', '.join(COLUMNS[kind])}."
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            # Left to guess the header, DuckDB drops a first click of category S, and all above a long row.
            rows = connection.read_csv(
                glob.escape(str(path.absolute())),
                header=False,
                skiprows=0,
                all_varchar=True,
                null_padding=True,
                strict_mode=False,  # for mixed line ends; a long row shows in the spare column
                names=[*"abcdef"],
            )
            rows = rows.filter(f"trim(concat({', '.join(rows.columns)})) != ''")
            text = rows.columns
            found = rows.select(
                f"{WHOLE.format(text[0])} s, epoch_us(try_cast({text[1]} AS TIMESTAMPTZ)) t,"
                f"{WHOLE.format(text[2])} i,"
                f"{text[fields - 1]} IS NULL short, coalesce({', '.join(text[fields:])}) IS NOT NULL"
                f" OR contains(concat({', '.join(text)}), chr(10)) long"  # an open quote swallows rows
            ).select(
                "ifnull(s, 0) s, ifnull(t, 0) t, ifnull(i, 0) i, ((s IS NULL)::INT + 2 * (t IS NULL)::INT"
                f" + 4 * (i IS NULL)::INT + {SHORT} * short::INT + {LONG} * long::INT)::TINYINT faults"
            )
            session, time, item, faults = map(np.asarray, found.fetchnumpy().values())
            is_data = faults & HEADER != HEADER
            if not is_data.any():
                raise UserError(
                    f"{path} has no row that starts with a session, a time and an item: it is empty, has "
                    f"other columns, or no separator splits its rows into equally many values. {layout}"
                )
            start = int(is_data.argmax())
            if (faults[start:] == (LONG if kind == "clicks" else SHORT)).all():
                raise UserError(f"{path} is not a {kind} file. {layout} Are CLICKS and BUYS swapped?")
            if faults[start:].any():
                bad = start + int((faults[start:] != 0).argmax())
                values = [value for value in rows.limit(1, bad).fetchall()[0] if value is not None]
                causes = [cause for bit, cause in enumerate(FAULTS) if faults[bad] >> bit & 1]
                cause = f"it has {len(values)} values" if faults[bad] >= SHORT else causes[0]
                raise UserError(f"Row {bad + 1} of {path}, {values!r:.200}, is broken: {cause}. {layout}")
    except (duckdb.Error, UnicodeDecodeError) as error:
        raise UserError(f"Could not read {path} as UTF-8 text in columns. {layout}\n{error}") from error
    return session[start:], time[start:], item[start:]


def generated_log(sessions: int, items: int = 3000, seed: int = 0) -> Log:
    """Sessions of about four clicks. Those that are long, or that meet certain items, buy more often."""
    random = np.random.default_rng(seed)
    lengths = np.minimum(random.geometric(0.28, sessions), 200)
    session = np.repeat(np.arange(sessions), lengths)
    interest = (random.random(sessions) ** 2 * items).astype(np.int64)
    item = (interest[session] + random.geometric(0.15, len(session))) % items
    appeal = np.bincount(session, (item // 100 % 4 == 0), sessions) / lengths
    buys = random.random(sessions) < 1 / (1 + np.exp(4.2 - 0.6 * np.log(lengths) - 2.5 * appeal))
    return Log(session, np.arange(len(session)), item, np.flatnonzero(buys))
