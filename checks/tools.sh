# Sourced by checks/run, bench/run and .ci/run: the cache, and the installers of external programs.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${TERCET_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tercet}

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$cache/target}
[[ $CARGO_TARGET_DIR == /* ]] || CARGO_TARGET_DIR=$PWD/$CARGO_TARGET_DIR
export MYPY_CACHE_DIR=$cache/mypy PYTHONPYCACHEPREFIX=$cache/pycache RUFF_CACHE_DIR=$cache/ruff

# install_once DIR COMMAND…: runs COMMAND to create DIR, unless an earlier run completed.
install_once() {
    local dir=$1
    shift
    [[ -e $dir/.installed ]] && return
    echo "installing $dir" >&2
    rm -rf "$dir"
    mkdir -p "$(dirname "$dir")"
    "$@" >&2
    touch "$dir/.installed"
}

# hash_file FILE: prints a short hash of a lock file, so that a changed lock gets a new directory.
hash_file() {
    git hash-object "$1" | cut -c 1-12
}

# use_conda PACKAGE VERSION: puts a program from conda-forge on the PATH.
use_conda() {
    local dir=$cache/$1-$2
    if [[ ! -e $dir/.installed ]] && ! command -v micromamba >/dev/null; then
        echo "error: micromamba is needed to install $1 $2" >&2
        exit 1
    fi
    install_once "$dir" micromamba create --yes --quiet --prefix "$dir" \
        --override-channels --channel conda-forge "$1=$2"
    PATH=$dir/bin:$PATH
}

# Puts Node and the packages of checks/typescript on the PATH.
use_node() {
    node -e 'process.exit(parseInt(process.versions.node) >= 26 ? 0 : 1)' 2>/dev/null || use_conda nodejs 26.10.0

    local source=$root/checks/typescript dir
    dir=$cache/npm-$(hash_file "$source/package-lock.json")
    install_once "$dir" install_npm "$source" "$dir"
    # Node and tsc look for packages only in the ancestors of the importing file.
    ln -sfn "$dir/node_modules" "$source/node_modules"
    PATH=$dir/node_modules/.bin:$PATH
}

install_npm() {
    mkdir "$2"
    cp "$1"/package.json "$1"/package-lock.json "$2"
    (cd "$2" && npm ci --ignore-scripts --no-audit --no-fund --loglevel error)
}

# Puts a virtual environment with checks/requirements.txt on the PATH.
use_python() {
    local requirements=$root/checks/requirements.txt dir
    dir=$cache/python-$(hash_file "$requirements")
    install_once "$dir" install_python "$requirements" "$dir"
    PATH=$dir/bin:$PATH
}

install_python() {
    python3 -m venv "$2"
    "$2/bin/pip" install --quiet --no-compile --requirement "$1"
}

# use_debian PROGRAM PACKAGE…: installs packages from Debian, unless PROGRAM exists.
use_debian() {
    local program=$1 as_root=()
    shift
    compgen -G "$program" >/dev/null && return
    [[ $EUID == 0 ]] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --yes --no-install-recommends "$@" >&2
}

use_postgres() {
    use_debian '/usr/lib/postgresql/*/bin/postgres' postgresql
    PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH
}

# Puts the four database servers, their clients and PgBouncer on the PATH. The checks start them.
use_databases() {
    use_postgres
    use_debian /usr/sbin/pgbouncer pgbouncer
    use_debian /usr/lib/mysql/plugin/auth_ed25519.so mariadb-server
    use_debian /usr/bin/mariadb mariadb-client-core
    use_conda mysql-server 9.6.0
    use_conda mysql-client 9.6.0
    use_conda trino-server 434
    # Move Trino to the end of the PATH, since its package includes a Python.
    PATH=${PATH#*:}:${PATH%%:*}:/usr/sbin
}
