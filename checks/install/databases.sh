# The database servers, for checks/databases.
# shellcheck shell=bash disable=SC2154

use_databases

# These stay off the PATH, where they would hide Debian's PostgreSQL.
(use_conda postgresql 18.6)
(use_conda go-cockroach 19.2.7)
export LATEST_POSTGRES_DIRECTORY=$cache/postgresql-18.6/bin
export COCKROACH_PROGRAM=$cache/go-cockroach-19.2.7/bin/cockroach
