- name: Check the variables
  ansible.builtin.assert:
    that: colod_stage in colod_observers
    fail_msg: "colod_stage is {{ colod_stage }}; write observe, limits or evictions"
    quiet: true

- name: Note what is degraded already
  ansible.builtin.command: colodctl status --json
  register: colod_before
  changed_when: false
  failed_when: false
  check_mode: false

- name: Note the stage that this host has reached
  ansible.builtin.command:
    argv: [head, -n1, "{{ colod_folder }}/{{ colod_stage_file }}"]
  register: colod_reached
  changed_when: false
  failed_when: false
  check_mode: false

- name: Install the package
  ansible.builtin.import_tasks: install.yml

# A host that has yet to act first only observes.
- name: Go through the stages
  ansible.builtin.include_tasks: stage.yml
  loop: "{{ ([colod_stage] if colod_acts else ['observe', colod_stage]) | unique }}"
  loop_control:
    loop_var: colod_step
  vars:
    colod_acts: >-
      {{ colod_reached.stdout is search('limits|evictions')
         or (colod_reached.rc != 0 and colod_before.rc == 0
             and ['cpu', 'memory', 'io', 'net'] | map('extract', (colod_before.stdout | from_json).features)
                 | selectattr('state', 'eq', 'active') | list | length > 0) }}
  # A dry run has installed nothing to check a config with.
  when: not (ansible_check_mode and colod_installed is changed)
