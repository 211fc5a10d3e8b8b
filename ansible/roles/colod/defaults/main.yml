# docs/fleet.md explains each of these.
colod_package: ""
colod_config: ""
colod_stage: observe
colod_observe_seconds: 300
colod_enforce_seconds: 900
colod_may_be_degraded: []
