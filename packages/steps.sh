home=$DPKG_ROOT/usr/lib/colod

has_systemd() { [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; }

# A host's policy may forbid Debian's packages to start and stop units.
control() { "$(command -v deb-systemd-invoke || echo systemctl)" "$@"; }

forget_bytecode() { find "$home" -name __pycache__ -prune -exec rm -rf {} +; }

compile_bytecode() {
    [ -n "$DPKG_ROOT" ] || (umask 022 && "$python" -IS -m compileall -q -j0 "$home") || true
}

greet() { echo "colod is installed, and not started. Next: colodctl doctor, then colodctl init."; }

restart_running() {
    has_systemd || return 0
    systemctl daemon-reload || true
    running=
    for unit in $units; do
        if systemctl --quiet is-active "$unit"; then
            running="$running $unit"
        fi
    done
    [ -n "$running" ] || return 0
    # The daemon that runs has a config that works. It is not traded for one that would not start.
    if ! colod --check >/dev/null; then
        echo "The old colod keeps running. Correct its config, then: systemctl restart$running" >&2
        return 0
    fi
    control try-restart $running || echo "colod did not restart; see: systemctl status$running" >&2
}

# Restores the host while the programs that can do so are still here.
leave() {
    [ -z "$DPKG_ROOT" ] || return 0
    if has_systemd; then
        control stop $units || true
    fi
    if ! colod --restore --all || ! colodctl drop-ins --remove >/dev/null; then
        # Batch work must not stay unrestrained.
        for unit in $units; do
            if has_systemd && systemctl --quiet is-enabled "$unit"; then
                control start "$unit" || true
            fi
        done
        echo "colod stays installed, because only it can undo its changes. Remove the cause above, and try again." >&2
        exit 1
    fi
    if command -v systemctl >/dev/null; then
        systemctl --quiet disable $units || true
    fi
}

forget_units() {
    has_systemd || return 0
    systemctl reset-failed $units 2>/dev/null || true
    systemctl daemon-reload || true
}

purge() {
    for folder in /etc/colod $folders; do
        rm -rf "$DPKG_ROOT$folder"
    done
}
