"""The parts of the benchmark. Each module defines its tables and their cases."""

from suite.cases import Part
from suite.parts import (
    apis,
    busy,
    clients,
    commands,
    cores,
    data_files,
    databases,
    directories,
    features,
    gateway,
    growth,
    loop,
    results,
    search,
    server,
)

PARTS: dict[str, Part] = {
    "busy": busy.TABLES,
    "cores": cores.TABLES,
    "databases": databases.TABLES,
    "data-files": data_files.TABLES,
    "apis": apis.TABLES,
    "gateway": gateway.TABLES,
    "results": results.TABLES,
    "search": search.TABLES,
    "directories": directories.TABLES,
    "commands": commands.TABLES,
    "features": features.TABLES,
    "growth": growth.TABLES,
    "server": server.TABLES,
    "clients": clients.TABLES,
    "loop": loop.TABLES,
}
