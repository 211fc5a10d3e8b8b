galaxy_info:
  author: colod maintainers
  description: Installs colod, and lets it act in stages
  min_ansible_version: "2.14"
dependencies: []
