"""The two ways to make cgroups and put processes in them: through systemd, and straight in cgroupfs."""
