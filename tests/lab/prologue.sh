# Runs in a guest before its job.
#
# The kernel patches its scheduler's code when the first CPU quota is set, and again when the last is lifted.
# QEMU 7.2's emulation can miss such a patch on a busy CPU, and the guest then locks up. The quota of a cgroup
# that is removed is never counted as lifted, so after this nothing is patched again.
(
    cd /sys/fs/cgroup
    if [[ -e cgroup.subtree_control ]]; then
        before=$(<cgroup.subtree_control)
        echo +cpu >cgroup.subtree_control
        mkdir prologue && echo 100000 >prologue/cpu.max && rmdir prologue
        [[ " $before " == *" cpu "* ]] || echo -cpu >cgroup.subtree_control
    else
        mkdir cpu/prologue && echo 100000 >cpu/prologue/cpu.cfs_quota_us && rmdir cpu/prologue
    fi
)
