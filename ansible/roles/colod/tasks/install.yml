- name: Make a place for the package's file
  ansible.builtin.file:
    path: /var/cache/colod-package
    state: directory
    mode: "0755"
  when: colod_package | length > 0

- name: Copy the package's file
  ansible.builtin.copy:
    src: "{{ colod_package }}"
    dest: "/var/cache/colod-package/colod{{ colod_package | splitext | last }}"
    mode: "0644"
  register: colod_copied
  when: colod_package | length > 0

- name: Install with apt
  ansible.builtin.apt:
    deb: "{{ '/var/cache/colod-package/colod.deb' if colod_package else omit }}"
    name: "{{ omit if colod_package else 'colod' }}"
    state: "{{ 'present' if colod_package else 'latest' }}"
    cache_valid_time: "{{ omit if colod_package else 3600 }}"
  register: colod_apt
  when: ansible_facts.pkg_mgr == 'apt' and not (ansible_check_mode and colod_copied is changed)

- name: Install with dnf
  ansible.builtin.dnf:
    name: "{{ '/var/cache/colod-package/colod.rpm' if colod_package else 'colod' }}"
    state: "{{ 'present' if colod_package else 'latest' }}"
    disable_gpg_check: "{{ colod_package | length > 0 }}"  # a file of your own is not signed
  register: colod_dnf
  when: ansible_facts.pkg_mgr != 'apt' and not (ansible_check_mode and colod_copied is changed)

- name: Note whether that has changed anything
  ansible.builtin.set_fact:
    colod_installed:
      changed: "{{ colod_apt is changed or colod_dnf is changed or (ansible_check_mode and colod_copied is changed) }}"
