"""Shared code of the checks: program paths, servers, clients and protocol schemas."""
