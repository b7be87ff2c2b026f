"""Reads the demo's table through the broker's Iceberg catalog, and queries it with DuckDB."""

import sys

from pyiceberg.catalog.rest import RestCatalog

QUERY = "SELECT region, count(*) AS orders, sum(cents) / 100 AS revenue FROM orders GROUP BY region ORDER BY region"


def main(uri: str, expected: int) -> None:
    table = RestCatalog("yarder", uri=uri).load_table("default.orders")
    database = table.scan().to_duckdb("orders")
    print(QUERY)
    database.sql(QUERY).show()

    counts = database.sql("SELECT count(*), count(DISTINCT id) FROM orders").fetchall()[0]
    if counts != (expected, expected):
        sys.exit(f"{expected} records were produced, and the counts of rows and of ids are {counts}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
