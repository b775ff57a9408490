# shellcheck shell=bash
# Starts the driver, on a machine that may not have Python yet.

# launch MODULE ARGUMENT...
launch() {
    local bench module=$1
    bench=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
    shift
    # shellcheck source=scripts/setup.sh
    source "$bench/../scripts/setup.sh"
    [[ " $* " != *' --no-install '* ]] || export NO_INSTALL=1
    if [[ ! -x /usr/bin/python3 ]]; then
        install_packages python3 "${BUILD_PACKAGES[@]}" && [[ -x /usr/bin/python3 ]] || exit 1
    fi
    exec /usr/bin/python3 -B "$bench/driver/$module.py" "$@"
}
