# shellcheck shell=bash
# Sourced by the other scripts.

# Installs the Debian packages that are missing, saying so, or prints the command and exits.
need_packages() {
    local package missing=() as_root=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    if ! command -v apt-get >/dev/null; then
        echo "Install these with your system's package manager, then run this again: ${missing[*]}" >&2
        exit 69
    fi
    if ((EUID != 0)); then
        as_root=(sudo -n)
        if ! sudo -n true 2>/dev/null; then
            echo "Some packages are missing, and installing them needs root. Run this, then try again:" >&2
            echo "  sudo sh -c 'apt-get update && apt-get install -y ${missing[*]}'" >&2
            exit 69
        fi
    fi
    echo "Installing missing Debian packages: ${missing[*]}" >&2
    "${as_root[@]}" apt-get update -qq </dev/null >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" </dev/null >/dev/null
}

# A C compiler for the build and Postgres's programs, wherever they came from, and any further packages.
need_basics() {
    local packages=("$@")
    command -v cc >/dev/null || packages+=(build-essential)
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || command -v initdb >/dev/null || packages+=(postgresql)
    need_packages "${packages[@]}"
}

# The benchmark's peer, and the JavaScript linters that are locked beside it.
need_node_modules() {
    local packages=()
    command -v node >/dev/null || packages+=(nodejs)
    command -v npm >/dev/null || packages+=(npm)
    need_packages "${packages[@]}"
    if [[ ! benches/peer/node_modules/.package-lock.json -nt benches/peer/package-lock.json ]]; then
        npm ci --prefix benches/peer --ignore-scripts --no-audit --no-fund
    fi
}

# The linters and the test runner of the Python example, in target/python.
need_python_tools() {
    need_packages python3-venv
    # The copy is made last, so an install that was cut short is made again.
    if ! cmp -s .ci/requirements.txt target/python/requirements.txt || [[ ! -x target/python/bin/python ]]; then
        /usr/bin/python3 -m venv --clear target/python
        target/python/bin/python -m pip install --quiet --only-binary :all: --requirement .ci/requirements.txt
        cp .ci/requirements.txt target/python/
    fi
}
