# Two versions of DuckDB's library, for checks/databases. Tercet loads one at run time.
# shellcheck shell=bash disable=SC2154

use_conda libduckdb 1.5.1
export CONDA_DUCKDB_LIBRARY=$cache/libduckdb-1.5.1/lib

# The latest release has another parser. Its makers publish the library on npm.
duckdb_package=@duckdb/node-bindings@2.0.1-r.2
duckdb_directory=$cache/libduckdb-${duckdb_package##*@}
install_once "$duckdb_directory" npm install --prefix "$duckdb_directory" --ignore-scripts \
    --no-audit --no-fund --loglevel error "$duckdb_package"
TERCET_DUCKDB_LIBRARY=$(find "$duckdb_directory" -name 'libduckdb.*' -not -path '*-musl/*')
export TERCET_DUCKDB_LIBRARY
