# A config that colod refuses ends the run here, before anything else has changed.
- name: Place the config
  ansible.builtin.copy:
    content: "{{ colod_config }}\n"
    dest: "{{ colod_folder }}/{{ colod_config_file }}"
    mode: "0644"
    validate: "colod --check --with %s --as {{ colod_config_file }}"

- name: "Set the stage: {{ colod_step }}"
  ansible.builtin.template:
    src: stage.toml.j2
    dest: "{{ colod_folder }}/{{ colod_stage_file }}"
    mode: "0644"
    validate: "colod --check --with %s --as {{ colod_stage_file }}"

- name: Start colod
  ansible.builtin.systemd:
    name: colod
    state: started
    enabled: true
  register: colod_started

# These notes outlast a run that fails or is interrupted, so that the next does not take this host for checked.
- name: Compare the package and the config with those that last passed the check
  ansible.builtin.command: "sha256sum --check --quiet {{ colod_passed_file }}"
  register: colod_compared
  changed_when: false
  failed_when: false

- name: Note that a check is due, and what may be degraded then
  ansible.builtin.copy:
    content: "{{ colod_features | dict2items | selectattr('value.state', 'eq', 'degraded') | map(attribute='key') | list | to_json }}"
    dest: "{{ colod_check_file }}"
    mode: "0644"
    force: false
  vars:
    colod_features: "{{ (colod_before.stdout | from_json).features if colod_before.rc == 0 else {} }}"
  when: colod_compared.rc | default(0) != 0 or colod_installed is changed or colod_started is changed

- name: See whether one is
  ansible.builtin.stat:
    path: "{{ colod_check_file }}"
  register: colod_due

- name: Reload colod, and check the host
  ansible.builtin.import_tasks: check.yml
  when: colod_due.stat.exists and not ansible_check_mode
