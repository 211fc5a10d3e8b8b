# Rolls colod out one host at a time, and stops at the first that fails its check. See docs/fleet.md.
- name: Roll colod out
  hosts: "{{ colod_hosts | default('colod') }}"
  become: true
  serial: 1
  any_errors_fatal: true
  roles: [colod]
