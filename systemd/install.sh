#!/bin/sh
# `make install` and `make uninstall`, which set PYTHON, PREFIX, SYSCONFDIR and DESTDIR.
set -eu
umask 022

venv=$PREFIX/lib/addonmgr
command=$PREFIX/bin/addonmgr
unit=$PREFIX/lib/systemd/system/addonmgr.service
settings=$SYSCONFDIR/default/addonmgr
addons=$SYSCONFDIR/kubernetes/addons

fail() {
    echo "error: $*" >&2
    exit 1
}

# Builds in $1 a venv that works once it is at $venv.
build_venv() {
    "$PYTHON" -m venv "$1"
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile .
    "$1/bin/python" -m pip uninstall --quiet --yes pip setuptools 2>/dev/null
    # Every script there names the folder that it was built in.
    find "$1/bin" -type f ! -name 'python*' -delete
    sed -i '/^command = /d' "$1/pyvenv.cfg"
    find "$1" -name direct_url.json -delete
    cat >"$1/bin/addonmgr" <<END
#!$venv/bin/python
from addonmgr.cli import service
from addonmgr.cli.main import main

service.sysconfdir = "$SYSCONFDIR"
main()
END
    chmod 755 "$1/bin/addonmgr"
    # The service cannot write its own bytecode, and would compile everything at each start.
    "$1/bin/python" -m compileall -q -f -j 0 -s "$1" -p "$venv" "$1/lib"
}

install_all() {
    "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "addonmgr needs Python 3.11 or later; name one with PYTHON=python3.11"
    for file in "$venv" "$command" "$unit" "$settings" "$addons"; do
        folder=$DESTDIR${file%/*}
        mkdir -p "$folder" && [ -w "$folder" ] || fail "cannot write to $folder; run this as root, or set DESTDIR"
    done

    # Beside the old one, which a failed download then leaves working.
    draft=$(mktemp -d "$DESTDIR$venv.XXXXXX")
    trap 'rm -rf "$draft"' EXIT
    trap 'exit 1' HUP INT TERM
    echo "Building $DESTDIR$venv"
    build_venv "$draft/new"

    if [ -e "$DESTDIR$venv" ]; then
        # An addon that the operator has deleted must not come back with an upgrade.
        mv "$DESTDIR$venv" "$draft/old"
        next="systemctl try-restart addonmgr"
    else
        said=$("$draft/new/bin/python" "$draft/new/bin/addonmgr" init "$DESTDIR$addons")
        echo "$said" | sed -En '/^(wrote|kept) /p'
        # By its path, as systemd does not search every prefix. It loads a new unit without a reload.
        next="systemctl enable --now --no-reload $unit"
    fi
    mv "$draft/new" "$DESTDIR$venv"
    ln -sfn ../lib/addonmgr/bin/addonmgr "$DESTDIR$command"
    sed -e "s|^ExecStart=/usr/local/bin/addonmgr|ExecStart=$command|" \
        -e "s|^EnvironmentFile=.*|EnvironmentFile=-$settings|" \
        -e "s|^Environment=ADDON_PATH=.*|Environment=ADDON_PATH=$addons|" \
        systemd/addonmgr.service >"$draft/unit"
    if ! cmp -s "$draft/unit" "$DESTDIR$unit"; then
        if [ -e "$DESTDIR$unit" ]; then
            next="systemctl daemon-reload && $next
The unit has changed. Drain a node with GPUs first: daemon-reload can cut running containers off from their GPUs."
        fi
        install -m 644 "$draft/unit" "$DESTDIR$unit"
    fi
    [ -e "$DESTDIR$settings" ] || [ -L "$DESTDIR$settings" ] ||
        install -m 644 systemd/addonmgr.env "$DESTDIR$settings"
    [ -n "$DESTDIR" ] || echo "Next: $next"
}

uninstall_all() {
    if [ -z "$DESTDIR" ] && [ -d /run/systemd/system ] &&
        [ "$(systemctl show --value -p FragmentPath addonmgr | xargs -r readlink -f)" = "$(readlink -m "$unit")" ]; then
        systemctl disable --now --no-reload addonmgr
    fi
    rm -rf "$DESTDIR$venv"
    rm -f "$DESTDIR$command" "$DESTDIR$unit"
    echo "Removed. $DESTDIR$addons, $DESTDIR$settings and the cluster are as they were."
}

# A shebang and a unit file have no quoting in common.
for path in "$PREFIX" "$SYSCONFDIR"; do
    case $path in
    *[!A-Za-z0-9/._+-]* | [!/]* | '') fail "PREFIX and SYSCONFDIR must be absolute paths of letters, digits and ._+- ('$path' is not)" ;;
    esac
done
"$1_all"
