"""The tables that run into millions of rows, as Arrow columns. Only a few thousand rows are ever Python objects."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from boxplace.arrays import Ints
from boxplace.datasets.nuscenes import tables as t

_PIECE_BYTES = 1 << 18  # Its rows stay in the processor's cache.
_BETWEEN_ROWS = re.compile(rb"\}\s*(,)\s*\{")
_TEXTS = {str: pa.large_string(), list[str]: pa.list_(pa.string())}
_NUMBERS = {float: np.float64, int: np.int64, bool: np.bool_}


class Columns:
    """Like `ByToken`, it keeps the last row of those with one token, in the place of the first."""

    def __init__(self, folder: Path, name: str, row: type[t.Row]) -> None:
        self.path = folder / f"{name}.json"
        fields = msgspec.structs.fields(row)
        pieces, hashes = {field.name: list[pa.Array]() for field in fields}, []
        for rows in read_pieces(self.path, row):
            hashes.append(np.fromiter(map(hash, map(attrgetter("token"), rows)), np.int64, len(rows)))
            for field in fields:
                pieces[field.name].append(_column(rows, field.name, field.type))
        self._columns = {field.name: pa.concat_arrays(pieces.pop(field.name)) for field in fields}
        if not np.diff(np.sort(np.concatenate(hashes))).all():  # Far quicker than comparing the tokens.
            tokens = self["token"].dictionary_encode()
            last = np.zeros(len(tokens.dictionary), int)
            np.maximum.at(last, tokens.indices.to_numpy(), np.arange(len(tokens)))
            self.keep(last)

    def __getitem__(self, field: str) -> pa.Array:
        return self._columns[field]

    def keep(self, rows: Ints) -> None:
        self._columns = {field: column.take(rows) for field, column in self._columns.items()}

    def find(self, tokens: pa.Array) -> Ints:
        """The rows that have these tokens."""
        if tokens.equals(self["token"]):  # As nuScenes lists its ego poses.
            return np.arange(len(tokens))
        rows = pc.index_in(tokens, self["token"])
        if rows.null_count:
            raise t.no_such_row(self.path, tokens.filter(rows.is_null())[0].as_py())
        return np.asarray(rows)


def follow[R: t.Row](tokens: pa.Array, table: t.ByToken[R]) -> tuple[list[R], Ints]:
    """The rows of a small table that the tokens name, each once, and each token's place among them."""
    encoded = tokens.dictionary_encode()
    return [table[token] for token in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()


def read_pieces[T](path: Path, row: type[T]) -> Iterator[list[T]]:
    """A JSON list, a piece at a time. A cut inside a string or a row leaves a piece that does not parse."""
    kind: Any = list[row]  # type: ignore[valid-type]
    decode, done, rest = msgspec.json.Decoder(kind).decode, 0, bytearray()
    try:
        with path.open("rb") as file:
            while block := file.read(_PIECE_BYTES):
                if cut := _BETWEEN_ROWS.search(block, len(block) * 15 // 16):
                    rows = decode(b"".join([rest, memoryview(block)[: cut.start(1)], b"]"]))
                    done, rest = done + len(rows), bytearray(b"[") + block[cut.end(1) :]
                    yield rows
                else:
                    rest += block
        yield decode(rest)
    except OSError, ValueError, RecursionError, msgspec.MsgspecError:
        # Read whole, it either parses after all, or fails with the fault's true place.
        yield t.read_json(path, kind)[done:]


def _column(rows: Sequence[t.Row], field: str, kind: Any) -> pa.Array:
    values = map(attrgetter(field), rows)
    kind = get_args(kind)[0] if get_origin(kind) is Annotated else kind
    if kind in _TEXTS:
        return pa.array(list(values), _TEXTS[kind])
    if kind in _NUMBERS:
        return pa.array(np.fromiter(values, _NUMBERS[kind], len(rows)))
    length = len(get_args(kind))
    return pa.FixedSizeListArray.from_arrays(
        np.fromiter(chain.from_iterable(values), float, length * len(rows)), length
    )
