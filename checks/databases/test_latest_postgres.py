"""The newest PostgreSQL: what its catalogs add, and the core of the shared suites."""

import pytest

from databases import test_read_only, test_restricted_relations, test_schema, test_values
from databases.host import Host
from databases.test_read_only import assert_rejected
from harness.engines import LatestPostgres

test_chinook_rows = test_values.test_chinook_rows_match_the_official_client
test_values_are_exact = test_values.test_values_are_exact
test_user_defined_types = test_values.test_user_defined_types
test_read_only_syntax = test_values.test_read_only_syntax_is_accepted
test_write_statements = test_read_only.test_write_statements_are_rejected
test_side_effects = test_read_only.test_postgres_side_effects_and_file_access_are_rejected
test_side_effects_of_a_view = test_read_only.test_postgres_side_effects_of_a_view_are_reverted
test_table_resource = test_schema.test_table_is_a_resource_with_name_completion
test_relation_kinds = test_schema.test_postgres_relation_kinds_schemas_and_quoted_names
test_checks = test_schema.test_postgres_checks_match_the_servers_text
test_credentials = test_restricted_relations.test_postgres_credentials_in_any_spelling
vault_schema = test_restricted_relations.vault_schema


@pytest.fixture(scope="module")
def postgres():
    with LatestPostgres() as server:
        assert int(server.run_sql("SHOW server_version_num")[0][0]) >= 180000
        yield server


@pytest.fixture
def engine(postgres):
    return postgres


def test_temporal_and_unenforced_keys_are_described(engine, host):
    engine.run_sql("""
        CREATE SCHEMA hotel; SET search_path = hotel;
        CREATE TABLE guest (id int PRIMARY KEY);
        CREATE TABLE room (id int4range, open daterange, code int4range,
            PRIMARY KEY (id, open WITHOUT OVERLAPS), UNIQUE (code, open WITHOUT OVERLAPS));
        CREATE TABLE stay (room int4range, days daterange, payer int,
            guest int REFERENCES guest NOT ENFORCED, CHECK (guest > 0) NOT ENFORCED,
            FOREIGN KEY (room, PERIOD days) REFERENCES room (id, PERIOD open));
        ALTER TABLE stay ADD FOREIGN KEY (payer) REFERENCES guest NOT VALID;
    """)
    assert host.describe_schema(filter="hotel").splitlines()[1:] == [
        "CREATE TABLE hotel.room (id int4range NOT NULL, open daterange NOT NULL, code int4range, "
        "PRIMARY KEY (id, open WITHOUT OVERLAPS), UNIQUE (code, open WITHOUT OVERLAPS));",
        "CREATE TABLE hotel.stay (room int4range, days daterange, "
        "payer integer REFERENCES hotel.guest(id) NOT VALID, "
        "guest integer REFERENCES hotel.guest(id) NOT ENFORCED, "
        "FOREIGN KEY (room, PERIOD days) REFERENCES hotel.room(id, PERIOD open), "
        "CHECK (guest > 0) NOT ENFORCED);",
    ]
    found = host.describe_schema(search="hotel stay room guest")
    assert "WITHOUT OVERLAPS" in found
    assert "NOT ENFORCED" in found
    engine.run_sql("DROP SCHEMA hotel CASCADE")


def test_column_is_not_null_only_after_validation(engine, host):
    engine.run_sql("""
        CREATE TABLE reading (n int, m int NOT NULL, twice int GENERATED ALWAYS AS (m * 2) VIRTUAL);
        ALTER TABLE reading ADD CONSTRAINT present NOT NULL n NOT VALID;
        INSERT INTO reading VALUES (1, 2);
    """)
    ddl = "CREATE TABLE reading (n integer{}, m integer NOT NULL, twice integer);"
    assert host.describe_schema(filter="reading").strip() == ddl.format("")
    engine.run_sql("ALTER TABLE reading VALIDATE CONSTRAINT present")
    assert host.describe_schema(filter="reading").strip() == ddl.format(" NOT NULL")
    assert host.get_rows("SELECT twice FROM reading") == [[4]]
    engine.run_sql("DROP TABLE reading")


def test_new_functions_run_only_if_harmless(engine):
    with Host(engine.get_url()) as host:
        assert host.get_rows("SELECT uuidv7(), random(1, 6), array_sample(ARRAY[1], 1)")
        assert_rejected(
            host,
            [
                "SELECT pg_clear_relation_stats('public', 'genre')",
                "SELECT pg_restore_relation_stats('schemaname', 'public', 'relname', 'genre')",
                "SELECT pg_stat_reset_backend_stats(pg_backend_pid())",
                "SELECT pg_sync_replication_slots()",
                "SELECT pg_log_standby_snapshot()",
                "SELECT pg_ls_summariesdir()",
            ],
        )
