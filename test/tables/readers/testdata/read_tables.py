"""Prints the rows of Iceberg tables as JSON. readers.go describes the request and the values."""

import json
import math
import sys
import uuid
from datetime import timezone
from typing import Any

from pyiceberg import types
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import StaticTable, Table


def plain(kind: types.IcebergType, value: Any) -> Any:
    if value is None:
        return None
    match kind:
        case types.StructType():
            return {field.name: plain(field.field_type, value[field.name]) for field in kind.fields}
        case types.ListType():
            return [plain(kind.element_type, element) for element in value]
        case types.MapType():
            return {map_key(plain(kind.key_type, key)): plain(kind.value_type, item) for key, item in value}
        case types.FloatType() | types.DoubleType():
            return value if math.isfinite(value) else json.dumps(value)
        case types.DecimalType():
            return format(value, "f")
        case types.BinaryType() | types.FixedType():
            return value.hex()
        case types.UUIDType():
            return str(uuid.UUID(bytes=value) if isinstance(value, bytes) else value)
        case types.DateType():
            return value.isoformat()
        case types.TimeType() | types.TimestampType():
            return value.isoformat(timespec="microseconds")
        case types.TimestamptzType():
            return value.astimezone(timezone.utc).replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"
        case _:
            return value


def map_key(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(key, separators=(",", ":"))


def connect(properties: dict[str, Any]) -> RestCatalog:
    if "user" in properties:
        basic = {"username": properties.pop("user"), "password": properties.pop("password")}
        properties["auth"] = {"type": "basic", "basic": basic}
    return RestCatalog("yarder", **properties)


def load(catalog: RestCatalog | None, name: str) -> Table:
    if catalog is None or name.startswith("file:"):
        return StaticTable.from_metadata(name)
    namespace, table = name.split(".", 1)
    if (namespace,) not in catalog.list_namespaces() or (namespace, table) not in catalog.list_tables(namespace):
        raise LookupError(f"the catalog does not list {name}")
    return catalog.load_table((namespace, table))


def main() -> None:
    request = json.load(sys.stdin)
    catalog = connect(request["catalog"]) if request["catalog"] else None
    rows = {}
    for name in request["tables"]:
        table = load(catalog, name)
        row_type = table.schema().as_struct()
        rows[name] = [plain(row_type, row) for row in table.scan().to_arrow().to_pylist()]
    json.dump(rows, sys.stdout)


if __name__ == "__main__":
    main()
