# shellcheck shell=bash
# What the installer, tests and benchmarks do before they can start: install packages and build vbuf.
# Source this file. NO_INSTALL=1 names the missing packages instead of installing them. For an Open MPI
# without internal headers, OMPI_SOURCE names its source, or else OMPI_MIRROR where to download that.

SOURCE_DIR=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

BUILD_PACKAGES=(gcc make autoconf automake libtool pkgconf libibverbs-dev librdmacm-dev
    libhwloc-dev libjansson-dev ibverbs-providers valgrind)
# An Open MPI of the user's own is left alone; Debian's is completed with its headers.
case $(command -v mpirun) in
'' | /usr/bin/mpirun | /bin/mpirun) BUILD_PACKAGES+=(openmpi-bin libopenmpi-dev libpmix-dev) ;;
esac

# conda-forge's mpicc asks for a compiler that it does not bring.
export OMPI_CC=${OMPI_CC:-${CC:-gcc}}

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

ompi_version() {
    "$(dirname "$(command -v mpirun)")/ompi_info" --version | sed -n '1s/^Open MPI v//p'
}

ompi_has_internal_headers() {
    [[ -e $(ompi_path pkgincludedir)/opal_config.h ]]
}

# Prints the path of the tarball of our Open MPI's release, or of the last one listed of its series.
download_ompi_source() {
    local version series sum name cache=${XDG_CACHE_HOME:-$HOME/.cache}/vbuf/downloads
    local list=${OMPI_CHECKSUMS:-$SOURCE_DIR/scripts/ompi-releases.sha256}
    local advice='Give its source with --ompi-source, or in the variable OMPI_SOURCE.'
    version=$(ompi_version) && series=${version%.*}
    read -r sum name < <(grep -F "openmpi-$version.tar" "$list" ||
        grep -F "openmpi-$series." "$list" | tail -n 1) || {
        echo "Open MPI $version has no internal headers, and no known download. $advice" >&2
        return 1
    }
    local url=${OMPI_MIRROR:-https://download.open-mpi.org/release/open-mpi}/v$series/$name
    if [[ ! -e $cache/$name ]]; then
        echo "Downloading $url, for its headers" >&2
        mkdir -p "$cache"
        if ! curl -fsSL --connect-timeout 30 -o "$cache/$name.$$" "$url" ||
            ! sha256sum --check --quiet <<<"$sum  $cache/$name.$$" >&2; then
            rm -f "$cache/$name.$$"
            echo "The download has failed, or has a wrong checksum. $advice" >&2
            return 1
        fi
        mv "$cache/$name.$$" "$cache/$name"
    fi
    echo "$cache/$name"
}

# Prints a folder with Open MPI's source: OMPI_SOURCE, or one that is unpacked in the current one.
# That is named after the tarball's content, so that another tarball makes another build.
ompi_source_folder() {
    local source=${OMPI_SOURCE:-} folder
    [[ ! -d $source ]] || { echo "$source" && return; }
    [[ $source ]] || source=$(download_ompi_source) || return
    if [[ ! -f $source ]]; then
        echo "Open MPI's source is not at $source: there is no such file or folder." >&2
        return 1
    fi
    folder=$PWD/ompi-source-$(sha256sum <"$source" | cut -c-12)
    if [[ ! -d $folder ]]; then
        rm -rf ompi-source-*
        mkdir ompi-source-partial
        tar -xf "$source" -C ompi-source-partial --strip-components=1 --no-same-owner \
            --wildcards '*.h' '*.h.in' '*/VERSION' || {
            echo "$source is not a tarball of Open MPI's source, or is damaged." >&2
            return 1
        }
        mv ompi-source-partial "$folder"
    fi
    echo "$folder"
}

# configure_vbuf BUILD_DIR [CONFIGURE_ARGUMENT...]: does so again only when the arguments, Open MPI
# or its source change.
configure_vbuf() (
    [[ -z ${OMPI_SOURCE:-} ]] || OMPI_SOURCE=$(realpath -m -- "$OMPI_SOURCE")
    mkdir -p "$1" && cd "$1" || exit
    shift
    set -- --with-ompi="$(ompi_path prefix)" "$@"
    if ! ompi_has_internal_headers; then
        source=$(ompi_source_folder) || exit
        set -- --with-ompi-source="$source" "$@"
    fi
    if [[ ! -x $SOURCE_DIR/configure ]]; then
        quietly autoreconf.log autoreconf -i "$SOURCE_DIR" || {
            echo "A git checkout needs autoconf, automake and libtool, and has to be writable." >&2
            exit 1
        }
    fi
    wanted="$(ompi_version) $*"
    if [[ ! -e Makefile || $(cat configure.arguments 2>/dev/null) != "$wanted" ]]; then
        rm -f configure.arguments
        [[ ! -e Makefile ]] || make clean >/dev/null 2>&1 || true
        quietly configure.log "$SOURCE_DIR/configure" "$@" || exit
        echo "$wanted" >configure.arguments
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
