"""Which Arrow types can be stored as they are, which of them JSON can stand for, and the type for Python's values."""

from typing import Any

import pyarrow as pa
from pyarrow import types

from ._profile import ColumnProfile

_DECIMAL128_DIGITS, _DECIMAL256_DIGITS = 38, 76
_SIMPLE = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "text": pa.string(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "duration": pa.duration("us"),
    "json": pa.json_(),
}
_VIEWS = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def type_for(profile: ColumnProfile) -> Any:
    kind = profile.kind
    if kind == "decimal" and profile.digits <= _DECIMAL128_DIGITS:
        return pa.decimal128(_DECIMAL128_DIGITS, profile.scale)
    if kind == "decimal":
        return pa.decimal256(_DECIMAL256_DIGITS, profile.scale)
    if kind == "datetime":
        return pa.timestamp("us", profile.zone)
    if kind == "list" and profile.items:
        return pa.list_(type_for(profile.items))
    return _SIMPLE[kind]


def without_view(array: Any) -> Any:
    return array.cast(_VIEWS[array.type]) if array.type in list(_VIEWS) else array


def is_storable(type: Any) -> bool:
    """Whether Parquet holds this type, and gives back what it meant."""
    if types.is_dictionary(type):
        return _is_text(type.value_type) or bool(types.is_integer(type.value_type))
    if types.is_list(type) or types.is_large_list(type) or types.is_fixed_size_list(type):
        return is_storable(type.value_type)
    if types.is_struct(type):
        return type.num_fields > 0 and all(is_storable(field.type) for field in type)
    others = (types.is_timestamp, types.is_time, types.is_duration, types.is_binary, types.is_large_binary)
    return _is_json_scalar(type) or any(test(type) for test in (*others, types.is_fixed_size_binary))


def survives_json(column: Any) -> bool:
    """Whether the column would get the same type from its values in JSON, with `types`."""
    type = column.type
    if column.null_count == len(column):
        return bool(types.is_null(type))
    if types.is_timestamp(type):
        return type.tz in (None, "UTC")
    return _is_json_scalar(type) or isinstance(type, pa.JsonType)


def _is_json_scalar(type: Any) -> bool:
    if types.is_decimal(type):
        return bool(0 <= type.scale <= type.precision)
    tests = (types.is_null, types.is_boolean, types.is_integer, types.is_float32, types.is_float64, types.is_date)
    return _is_text(type) or any(test(type) for test in tests)


def _is_text(type: Any) -> bool:
    return bool(types.is_string(type) or types.is_large_string(type))
