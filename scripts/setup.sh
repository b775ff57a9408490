# shellcheck shell=bash
# What the tests and the benchmarks do before they can start: install packages and build vbuf.
# Source this file. NO_INSTALL=1 names the missing packages instead of installing them.

SOURCE_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

BUILD_PACKAGES=(gcc make autoconf automake libtool pkgconf libibverbs-dev librdmacm-dev
    libhwloc-dev libjansson-dev ibverbs-providers valgrind)
# An Open MPI of the user's own is left alone; Debian's is completed with its headers.
case $(command -v mpirun) in
'' | /usr/bin/mpirun | /bin/mpirun) BUILD_PACKAGES+=(openmpi-bin libopenmpi-dev libpmix-dev) ;;
esac

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# quietly LOG COMMAND...: the output goes to LOG, and its end is shown only on failure.
quietly() {
    local log=$1
    shift
    "$@" >"$log" 2>&1 && return
    tail -n 40 "$log" >&2
    echo "Failed: $* (all output is in $log)" >&2
    return 1
}

# install_packages PACKAGE...
install_packages() {
    local package log missing=()
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian. Make sure that the equivalents of these are installed: $*" >&2
        return 0
    fi
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if [[ ${NO_INSTALL:-0} == 1 ]]; then
        echo "Not installing, as asked; these packages are missing: ${missing[*]}" >&2
        return 0
    fi
    echo "Installing ${missing[*]}" >&2
    log=$(mktemp)
    quietly "$log" as_root apt-get -q update || return
    quietly "$log" as_root env DEBIAN_FRONTEND=noninteractive apt-get -qy \
        -o DPkg::Lock::Timeout=300 --no-install-recommends install "${missing[@]}" || return
    rm "$log"
}

# ompi_path NAME: a folder of the Open MPI whose mpirun is on PATH, such as prefix or pkglibdir.
ompi_path() {
    "$(dirname "$(command -v mpirun)")/ompi_info" --parsable --path "$1" | sed -n "s/^path:$1://p"
}

# configure_vbuf BUILD_DIR [CONFIGURE_ARGUMENT...]: does so again only when the arguments change.
configure_vbuf() (
    mkdir -p "$1" && cd "$1" || exit
    shift
    set -- --with-ompi="$(ompi_path prefix)" "$@"
    if [[ ! -x $SOURCE_DIR/configure ]]; then
        quietly autoreconf.log autoreconf -i "$SOURCE_DIR" || exit
    fi
    if [[ ! -e Makefile || $(cat configure.arguments 2>/dev/null) != "$*" ]]; then
        [[ ! -e Makefile ]] || make clean >/dev/null 2>&1 || true
        quietly configure.log "$SOURCE_DIR/configure" "$@" || exit
        echo "$*" >configure.arguments
    fi
)

# build_vbuf BUILD_DIR [CONFIGURE_ARGUMENT...]
build_vbuf() {
    configure_vbuf "$@" && quietly "$1/make.log" make -C "$1" -j"$(nproc)"
}

# vbuf_component_path BUILD_DIR: the mca_base_component_path that finds the uninstalled component.
vbuf_component_path() {
    echo "$(realpath "$1")/.libs:$(ompi_path pkglibdir)"
}
