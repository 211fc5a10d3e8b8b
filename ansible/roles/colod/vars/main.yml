colod_folder: /etc/colod/colod.d
colod_config_file: 50-fleet.toml
colod_stage_file: 99-stage.toml
colod_check_file: /var/lib/colod/check-due.json
colod_passed_file: /var/lib/colod/check-passed.sha256
# The features that each stage has only observe.
colod_observers:
  observe: [cpu, cores, probes, latency, memory, evict, io, space, net, burst, resctrl, vendor, tuning]
  limits: [evict]
  evictions: []
