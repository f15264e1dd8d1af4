"""Long-running queries."""

import uuid

from databases.host import select_for_engine
from harness.engines import Engine

# TPC-H query 1, under the connector's column names.
PRICING_SUMMARY = """
    SELECT returnflag, linestatus, sum(quantity), sum(extendedprice),
           sum(extendedprice * (1 - discount)), sum(extendedprice * (1 - discount) * (1 + tax)),
           avg(quantity), avg(extendedprice), avg(discount), count(*)
    FROM tpch.{}.lineitem WHERE shipdate <= DATE '1998-12-01' - INTERVAL '90' DAY
    GROUP BY 1, 2 ORDER BY 1, 2"""


def build_long_query(engine: Engine) -> tuple[str, str]:
    """Returns a query that outlasts any test, and a unique marker that its text contains."""
    marker = uuid.uuid4().hex
    sql = select_for_engine(
        engine,
        postgres="WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n FROM c) SELECT max(n) FROM c",
        mysql="SELECT sum(a.Bytes % (b.Bytes + c.Bytes)) FROM Track a, Track b, Track c, Track d",
        trino=PRICING_SUMMARY.format("sf1000"),
    )
    return f"/* {marker} */ {sql}", marker
