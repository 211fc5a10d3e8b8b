# The package leaves the old daemon running while the new one would refuse the config.
- name: See which version runs
  ansible.builtin.shell: colodctl status --json | grep -qF "\"$(colodctl --version | cut -d' ' -f2)\""
  register: colod_current
  changed_when: false
  failed_when: false

- name: Restart an older daemon
  ansible.builtin.systemd:
    name: colod
    state: restarted
  when: colod_current.rc != 0

- name: Reload colod
  ansible.builtin.command: colodctl reload --json
  register: colod_reload
  changed_when: colod_reload.rc == 0 and (colod_reload.stdout | from_json).changed

- name: Let it run
  ansible.builtin.wait_for:
    timeout: "{{ colod_observe_seconds if colod_step == 'observe' else colod_enforce_seconds }}"

- name: Read what may be degraded
  ansible.builtin.slurp:
    src: "{{ colod_check_file }}"
  register: colod_excused

- name: Stop if anything is newly wrong
  ansible.builtin.command:
    argv: "{{ ['colodctl', 'status', '--check'] + colod_names | map('regex_replace', '^', '--ignore=') | list }}"
  vars:
    colod_names: "{{ (colod_excused.content | b64decode | from_json) + colod_may_be_degraded }}"
  changed_when: false

- name: Measure the impact
  ansible.builtin.command: colodctl impact --json
  register: colod_impact
  changed_when: false

# While colod only observes, a slowdown is the reason to go on.
- name: Stop if a service is over its budget
  ansible.builtin.assert:
    that: colod_over | length == 0
    fail_msg: "over budget: {{ colod_over | join(', ') }}; see `colodctl impact` on {{ inventory_hostname }}"
    quiet: true
  vars:
    colod_over: "{{ (colod_impact.stdout | from_json).services | selectattr('over_budget') | map(attribute='name') | list }}"
  when: colod_step != 'observe'

- name: Note what has passed the check
  ansible.builtin.shell: >-
    sha256sum /usr/lib/colod/colod-*/RECORD {{ colod_folder }}/{{ colod_config_file }}
    {{ colod_folder }}/{{ colod_stage_file }} >{{ colod_passed_file }}

- name: Note that no check is due
  ansible.builtin.file:
    path: "{{ colod_check_file }}"
    state: absent
