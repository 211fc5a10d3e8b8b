openapi: 3.1.0
info:
  title: colod
  version: "1"
  description: >-
    HTTP/1.1 on the Unix socket /run/colod/colod.sock, one request for each connection. The peer's credentials
    decide who is asking. CPU figures are cores, sizes are bytes, and times are seconds since the epoch. A figure
    that is unknown is null. Replies may gain fields.
servers:
  - url: http://colod
paths:
  /v1/status:
    get:
      operationId: getStatus
      summary: What each feature is doing, and the groups
      responses:
        "200":
          description: The status
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Status" }
        default: { $ref: "#/components/responses/Error" }
  /v1/groups:
    get:
      operationId: getGroups
      summary: Each group's class, jobs and use
      responses:
        "200":
          description: The groups
          content:
            application/json:
              schema:
                type: object
                required: [groups]
                properties:
                  groups: { type: array, items: { $ref: "#/components/schemas/Group" } }
        default: { $ref: "#/components/responses/Error" }
  /v1/capacity:
    get:
      operationId: getCapacity
      summary: The CPU and memory that batch work can have
      responses:
        "200":
          description: Capacity, which shrinks at once and grows after calm
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Capacity" }
        default: { $ref: "#/components/responses/Error" }
  /v1/load:
    get:
      operationId: getLoad
      summary: Actual use by class, pressure, and the verdict
      responses:
        "200":
          description: The load
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Load" }
        default: { $ref: "#/components/responses/Error" }
  /v1/stream:
    get:
      operationId: getStream
      summary: Changes of capacity and verdict, and evictions, as they happen
      description: >-
        One line of JSON for each. It begins with the present verdict and capacity, and has a heartbeat every 5 s.
        A reader that takes nothing for 5 s while a line waits is dropped.
      parameters:
        - name: after
          in: query
          description: Also send the eviction events with an id above this, from the last 1,000 events.
          schema: { type: integer, minimum: 0 }
      responses:
        "200":
          description: A stream without an end; the schema is that of one line
          content:
            application/x-ndjson:
              schema: { $ref: "#/components/schemas/Line" }
        default: { $ref: "#/components/responses/Error" }
  /v1/events:
    get:
      operationId: getEvents
      summary: What colod did and why, oldest first, from the last 1,000 events
      parameters:
        - { name: after, in: query, schema: { type: integer, minimum: 0, default: 0 } }
        - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 1000, default: 100 } }
        - { name: kind, in: query, description: A prefix., schema: { type: string } }
      responses:
        "200": { $ref: "#/components/responses/Events" }
        default: { $ref: "#/components/responses/Error" }
  /v1/promotions:
    post:
      operationId: promote
      summary: Give a BE job ordinary priority; for root
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [job]
              properties:
                job: { type: string, minLength: 1, maxLength: 256, description: Its name or one of its PIDs. }
                seconds: { type: [number, "null"], minimum: 0, description: Null is until it ends; 0 takes it back. }
      responses:
        "200":
          description: The promotion is on record
          content:
            application/json:
              schema:
                type: object
                required: [job, group, promoted, until]
                properties:
                  job: { type: string }
                  group: { type: string }
                  promoted: { type: boolean }
                  until: { type: [number, "null"] }
        default: { $ref: "#/components/responses/Error" }
  /v1/jobs:
    get:
      operationId: getJobs
      summary: The batch jobs that wait, run or are held
      parameters:
        - { name: all, in: query, description: "Also the last 1,000 that are over.", schema: { type: boolean } }
      responses:
        "200":
          description: Those that are over, then the running ones, then the waiting ones in their order
          content:
            application/json:
              schema:
                type: object
                required: [jobs]
                properties:
                  jobs: { type: array, items: { $ref: "#/components/schemas/Job" } }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: startJob
      summary: Make a process a job of a group
      description: >-
        Without pid, the caller itself is moved, which is for root and the group's allow_users. With pid, the
        group's manager registers that process and its descendants; doing so again gives the same job.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [group]
              properties:
                group: { type: string, maxLength: 256 }
                pid: { type: [integer, "null"], minimum: 1 }
                name:
                  type: [string, "null"]
                  minLength: 1
                  maxLength: 128
                  description: The job's label. With pid, it may have only letters, digits, '_' and '.'.
                program: { type: string, maxLength: 255, description: The name of what the caller is about to run. }
                memory: { type: [integer, string, "null"], minimum: 1, description: "The bytes for which there must be room, or a size such as 4G." }
                deadline: { type: [number, "null"], exclusiveMinimum: 0 }
                retry: { type: [integer, "null"], minimum: 0, maximum: 100, description: It replaces the group's. }
                wait:
                  type: boolean
                  description: The caller understands a reply with waiting or retry. Otherwise a full group is an error.
                since: { type: [number, "null"], description: "From the last reply that had waiting. With it, the reply may take up to 6 s." }
                attempt: { type: [integer, "null"], minimum: 1, description: The caller has a parent that retries. }
                held: { type: [integer, "null"], minimum: 1, description: The bytes that the lost attempt held. }
              if: { required: [pid], properties: { pid: { type: integer } } }
              then: { properties: { name: { pattern: "^[A-Za-z0-9_.]+$" } } }
      responses:
        "200":
          description: The process is in the job's cgroup. If colod only observes and has left it alone, job and cgroup are null.
          content:
            application/json:
              schema:
                type: object
                required: [group, job, cgroup, evictable]
                properties:
                  group: { type: string }
                  job: { type: [string, "null"] }
                  cgroup: { type: [string, "null"] }
                  evictable: { type: boolean }
                  waiting: { type: string, description: What it waits for. It has not been moved. }
                  since: { type: number, description: Its place in the line. }
                  ask_in: { type: number, description: The seconds after which to ask again. }
                  retry: { type: integer, description: "It has not been moved: a child is to ask, with attempt." }
                  deadline: { type: [number, "null"] }
                  may_promote: { type: boolean, description: Whether the deadline can get it promoted. }
                  own_proc: { type: boolean, description: The group asks the caller to mount lxcfs's files over its /proc. }
        default: { $ref: "#/components/responses/Error" }
  /v1/evictions:
    get:
      operationId: getEvictions
      summary: The events about one job's eviction
      parameters:
        - { name: job, in: query, required: true, schema: { type: string, minLength: 1, maxLength: 256 } }
        - { name: after, in: query, schema: { type: integer, minimum: 0, default: 0 } }
      responses:
        "200": { $ref: "#/components/responses/Events" }
        default: { $ref: "#/components/responses/Error" }
    post:
      operationId: evict
      summary: End a BE job; for root
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [job]
              properties:
                job: { type: string, minLength: 1, maxLength: 256, description: Its name or one of its PIDs. }
                reason: { type: string, maxLength: 200 }
                now: { type: boolean, default: false, description: Skip the manager and the grace. }
                retry: { type: boolean, default: true, description: Whether the job may run again. }
      responses:
        "200":
          description: The eviction has been queued
          content:
            application/json:
              schema:
                type: object
                required: [job, group, applied, after]
                properties:
                  job: { type: string }
                  group: { type: string }
                  applied: { type: boolean, description: False while eviction only observes. }
                  after: { type: integer, description: Its events will have ids above this. }
        default: { $ref: "#/components/responses/Error" }
  /v1/manager:
    get:
      operationId: getManager
      summary: A managed group's running jobs and open notice; for its manager and root
      parameters:
        - { name: group, in: query, required: true, schema: { type: string, maxLength: 256 } }
      responses:
        "200":
          description: The group as its manager needs it
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Managed" }
        default: { $ref: "#/components/responses/Error" }
  /v1/manager/claim:
    post:
      operationId: claimNotice
      summary: Take charge of an eviction, or hand it back; for the group's manager and root
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [group, notice]
              properties:
                group: { type: string, maxLength: 256 }
                notice: { type: integer, description: The id of the evict.notice event. }
                seconds:
                  type: [number, "null"]
                  minimum: 0
                  description: From now. Null asks for all that max_delay allows, and 0 hands the notice back.
      responses:
        "200":
          description: The time granted
          content:
            application/json:
              schema:
                type: object
                required: [seconds_left]
                properties:
                  seconds_left: { type: number }
        default: { $ref: "#/components/responses/Error" }
  /v1/manager/act:
    post:
      operationId: actOnJob
      summary: Freeze or kill one of the manager's named jobs during a claimed notice; for the group's manager and root
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [group, notice, job, action]
              properties:
                group: { type: string, maxLength: 256 }
                notice: { type: integer, description: The id of the evict.notice event. }
                job: { type: string, maxLength: 256 }
                action: { enum: [freeze, kill], description: A freeze lasts until the notice closes. }
      responses:
        "200":
          description: Whether the group had such a job
          content:
            application/json:
              schema:
                type: object
                required: [found]
                properties:
                  found: { type: boolean }
        default: { $ref: "#/components/responses/Error" }
  /v1/manager/order:
    post:
      operationId: orderJobs
      summary: Name the jobs that go after all others of the group; for its manager and root
      description: This replaces the last list. A restart of colod forgets it.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [group, last]
              properties:
                group: { type: string, maxLength: 256 }
                last: { type: array, items: { type: string, maxLength: 256 } }
      responses:
        "200":
          description: Those of the jobs that exist
          content:
            application/json:
              schema:
                type: object
                required: [last]
                properties:
                  last: { type: array, items: { type: string } }
        default: { $ref: "#/components/responses/Error" }
  /v1/usage:
    get:
      operationId: getUsage
      summary: Each group's memory and the limits that bind it, and the host's pressure
      responses:
        "200":
          description: The figures that `colodctl top` adds to status
          content:
            application/json:
              schema:
                type: object
                required: [groups, pressure]
                properties:
                  groups:
                    type: object
                    description: By name.
                    additionalProperties:
                      type: object
                      required: [cpu_limit, memory_used, memory_limit]
                      additionalProperties: { type: [number, "null"] }
                  containers:
                    type: array
                    maxItems: 100
                    description: Those in groups. CPU use is that since the last request.
                    items:
                      type: object
                      required: [name, group, cpu_used, cpu_limit, memory_used, memory_limit]
                      properties:
                        name: { type: string }
                        group: { type: string }
                      additionalProperties: { type: [number, "null"] }
                  pressure:
                    type: object
                    description: The share of the last 10 s in which some task waited.
                    required: [cpu, memory, io]
                    additionalProperties: { type: [number, "null"] }
        default: { $ref: "#/components/responses/Error" }
  /v1/explain:
    get:
      operationId: explain
      summary: Why a group, unit, container or process is where it is, and what limits it; a PID only for its user and root
      parameters:
        - { name: target, in: query, required: true, schema: { type: string, minLength: 1, maxLength: 256 } }
        - { name: kind, in: query, schema: { enum: [group, unit, pid] } }
      responses:
        "200":
          description: The explanation
          content:
            application/json:
              schema:
                type: object
                additionalProperties: true
                required: [kind, name, process_name, cgroups, job, group, why, settings, oom_score_adj, paused, features]
                properties:
                  kind: { enum: [group, unit, pid] }
                  name: { type: string }
                  process_name: { type: [string, "null"] }
                  cgroups: { type: array, items: { type: string } }
                  job: { type: [string, "null"] }
                  group: { oneOf: [{ $ref: "#/components/schemas/Group" }, { type: "null" }] }
                  why:
                    type: array
                    items:
                      type: object
                      required: [rule, text]
                      properties:
                        rule: { type: [string, "null"] }
                        text: { type: string }
                  lost:
                    type: [object, "null"]
                    description: The last evict.start or job.oom event about a job of this name. If it has ended, cgroups is empty.
                  settings:
                    type: array
                    description: Every setting that is off its default, on these cgroups and above.
                    items: { type: object, required: [setting, cgroup, binds] }
                  oom_score_adj: { type: [integer, "null"] }
                  paused: { type: boolean }
                  features:
                    type: object
                    description: As in status, each with its last_event.
                    additionalProperties: { $ref: "#/components/schemas/Feature" }
        default: { $ref: "#/components/responses/Error" }
  /v1/topology:
    get:
      operationId: getTopology
      summary: Nodes and cores, and who holds each
      responses:
        "200":
          description: What `colodctl topology` draws
          content:
            application/json:
              schema:
                type: object
                required: [applied, offline, isolated, nodes, groups]
                properties:
                  applied: { type: boolean }
                  offline: { type: array, items: { type: integer } }
                  isolated: { type: array, items: { type: integer } }
                  nodes:
                    type: array
                    items:
                      type: object
                      required: [node, cpu_count, cpu_headroom, memory, memory_headroom, be_memory_closed, cores]
                      properties:
                        node: { type: integer }
                        cpu_count: { type: integer }
                        cpu_headroom: { type: [number, "null"] }
                        memory: { type: [integer, "null"] }
                        memory_headroom: { type: [integer, "null"] }
                        be_memory_closed: { type: boolean }
                        cores:
                          type: array
                          items:
                            type: object
                            required: [cpus, socket, cache, managed, group, qos, be, closed]
                            properties:
                              cpus: { type: array, items: { type: integer } }
                              socket: { type: integer }
                              cache: { type: integer, description: The lowest CPU under its last-level cache. }
                              managed: { type: boolean }
                              group: { type: [string, "null"] }
                              qos: { enum: [LSE, LSR, null] }
                              be: { type: boolean, description: Whether BE may run on it now. }
                              closed: { enum: [reserved, smt, node_cpu, node_memory, null] }
                  groups:
                    type: array
                    items:
                      type: object
                      required: [name, qos, reserved_cpus, memory_nodes, memory_local, memory_remote, memory_by_node]
        default: { $ref: "#/components/responses/Error" }
  /v1/drop-ins:
    get:
      operationId: getDropIns
      summary: The services that need a drop-in, or have one that is out of date
      responses:
        "200":
          description: By name
          content:
            application/json:
              schema:
                type: object
                required: [units]
                properties:
                  units:
                    type: array
                    items:
                      type: object
                      required: [unit, group, slice, running]
                      properties:
                        unit: { type: string }
                        group: { type: [string, "null"] }
                        slice: { type: [string, "null"], description: Null if the unit belongs in none of colod's slices. }
                        running: { type: boolean }
                        timers: { type: array, items: { type: string }, description: The started timers that run it. }
                  kept:
                    type: array
                    description: The services that get no drop-in, because they would lose the limits of this slice.
                    items: { type: object, required: [unit, group, slice] }
                  own_proc:
                    type: array
                    description: The services that need the drop-in for their own /proc. One whose group is null has it, and should not.
                    items: { type: object, required: [unit, group] }
        default: { $ref: "#/components/responses/Error" }
  /v1/history:
    get:
      operationId: getHistory
      summary: Store the history that is in memory, and say where its files are
      responses:
        "200":
          description: Where to read it
          content:
            application/json:
              schema:
                type: object
                required: [folder, recording, problem]
                properties:
                  folder: { type: string }
                  recording: { type: boolean }
                  problem: { type: [string, "null"] }
        default: { $ref: "#/components/responses/Error" }
  /metrics:
    get:
      operationId: getMetrics
      summary: The metrics, in Prometheus's text format
      responses:
        "200":
          description: The page
          content:
            text/plain:
              schema: { type: string }
        default: { $ref: "#/components/responses/Error" }
  /v1/reload:
    post:
      operationId: reload
      summary: Apply the config anew, whole or not at all; for root
      responses:
        "200":
          description: The new config is in force
          content:
            application/json:
              schema:
                type: object
                required: [reloaded, changed]
                properties:
                  reloaded: { const: true }
                  changed: { type: boolean, description: Whether the config differs from the one before. }
        default: { $ref: "#/components/responses/Error" }
  /v1/pause:
    post:
      operationId: pause
      summary: Lift every ceiling; for root
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                seconds: { type: [number, "null"], exclusiveMinimum: 0, maximum: 31622400 }
      responses:
        "200": { $ref: "#/components/responses/Paused" }
        default: { $ref: "#/components/responses/Error" }
  /v1/resume:
    post:
      operationId: resume
      summary: End a pause; for root
      responses:
        "200": { $ref: "#/components/responses/Paused" }
        default: { $ref: "#/components/responses/Error" }
components:
  responses:
    Error:
      description: >-
        400 a bad request or a refused config; 403 the caller may not; 404 and 405 no such route or method; 408 the
        request took over 5 s; 409 it cannot be done now; 413 the request is over 16 KiB; 500 a bug; 503 too many
        clients.
      content:
        application/json:
          schema:
            type: object
            required: [error, hint]
            properties:
              error: { type: string }
              hint: { type: string }
    Events:
      description: The events, oldest first
      content:
        application/json:
          schema:
            type: object
            required: [events]
            properties:
              events: { type: array, items: { $ref: "#/components/schemas/Event" } }
    Paused:
      description: Whether colod is paused now
      content:
        application/json:
          schema:
            type: object
            required: [paused, stored]
            properties:
              paused: { type: boolean }
              paused_until: { type: [number, "null"] }
              stored: { type: boolean, description: Whether a restart will know of it. }
  schemas:
    Status:
      type: object
      additionalProperties: true
      required: [version, pid, uptime, ticks, driver, cgroups, cpus, dry_run, paused, paused_until, features, groups,
                 drift_repairs, problems, harm]
      properties:
        version: { type: string }
        pid: { type: integer }
        uptime: { type: number }
        ticks: { type: integer }
        driver: { enum: [systemd, cgroupfs] }
        cgroups: { enum: [v1, v2, hybrid] }
        cpus: { type: string, description: "The managed CPUs, such as 0-3,8." }
        dry_run: { type: boolean }
        paused: { type: boolean }
        paused_until: { type: [number, "null"] }
        window:
          type: [object, "null"]
          description: The window whose values are in force.
          properties:
            index: { type: integer }
            since: { type: number }
            until: { type: number }
        features:
          type: object
          required: [cpu, memory, io, net, probes, evict, capacity]
          additionalProperties: { $ref: "#/components/schemas/Feature" }
        groups: { type: array, items: { $ref: "#/components/schemas/Group" } }
        drift_repairs: { description: How often colod put back a value that something else had changed. }
        problems: { type: array, items: { type: string } }
        harm:
          type: array
          description: What services have suffered in the last 10 seconds, the worst first.
          items:
            type: object
            required: [service, resource, size, job, group]
            properties:
              service: { type: string }
              resource: { enum: [cpu, memory, disk] }
              size: { type: number, description: How many times its mark. }
              job: { type: [string, "null"], description: The batch job that takes most of that resource. }
              group: { type: [string, "null"], description: That job's. }
    Feature:
      type: object
      description: Each feature adds figures of its own, which its page of the manual lists.
      additionalProperties: true
      required: [state, reason, remedy]
      properties:
        state: { enum: [active, observing, degraded, "off"] }
        reason: { type: string }
        remedy: { type: [string, "null"] }
    Group:
      type: object
      description: Features add figures of their own.
      additionalProperties: true
      required: [name, qos, priority, cpu_used, runq_p99_us, cgroup, slice, job_count, jobs, notes]
      properties:
        name: { type: string }
        qos: { enum: [SYSTEM, LSE, LSR, LS, BE] }
        priority: { enum: [prod, mid, batch, free, null] }
        cpu_used: { type: [number, "null"] }
        runq_p99_us: { type: [number, "null"] }
        requests_per_second: { type: [number, "null"], description: Only a service has this and the next five. }
        latency_p50_us: { type: [number, "null"] }
        latency_p99_us: { type: [number, "null"] }
        latency_source: { enum: [kernel, histogram, cpi, null] }
        slowdown_percent: { type: [number, "null"] }
        slowdown_range: { type: [array, "null"], items: { type: number }, minItems: 2, maxItems: 2 }
        cgroup: { type: [string, "null"] }
        slice: { type: [string, "null"] }
        job_count: { type: integer }
        jobs:
          type: array
          maxItems: 100
          items:
            type: object
            additionalProperties: true
            required: [name, kind, cgroup]
            properties:
              name: { type: string }
              kind: { type: string, examples: [run, match, unit, container, cgroup] }
              label: { type: string }
              container_id: { type: string }
              cgroup: { type: string }
        notes: { type: array, items: { type: string } }
        taken_from:
          type: object
          description: How many of its jobs came from each service that `take_from` names.
          additionalProperties: { type: integer }
        timers:
          type: array
          maxItems: 100
          items:
            type: object
            required: [timer, unit, started, running]
            properties:
              timer: { type: string }
              unit: { type: string }
              started: { type: boolean, description: Whether the timer is. }
              running: { type: boolean, description: Whether the unit is. }
    Job:
      type: object
      required: [job, group, name, user, program, state, reason, since, ended, attempt, cpu_seconds, memory,
                 memory_asked, allowance, deadline, promotion, pid]
      properties:
        job: { type: [string, "null"], description: Null for a caller that waits. }
        group: { type: string }
        name: { type: [string, "null"] }
        user: { type: [string, "null"] }
        program: { type: [string, "null"] }
        state: { enum: [waiting, running, held, ended, evicted, killed] }
        reason: { type: [string, "null"] }
        since: { type: number, description: "When it started, or began to wait." }
        ended: { type: [number, "null"] }
        attempt: { type: integer, minimum: 1 }
        cpu_seconds: { type: [number, "null"] }
        memory: { type: [integer, "null"], description: "With swap and without cache; the peak, once it is over." }
        memory_asked: { type: [integer, "null"] }
        allowance: { type: [integer, "null"] }
        deadline: { type: [number, "null"] }
        promotion:
          type: [object, "null"]
          properties:
            cause: { enum: [manual, lock, deadline, eviction] }
            step: { enum: [1, 2, 3] }
        pid: { type: [integer, "null"], description: Of a caller that waits. }
    Event:
      type: object
      required: [id, time, kind, message, data, version]
      properties:
        id: { type: integer }
        time: { type: number }
        kind: { type: string }
        message: { type: string }
        data: { type: object, description: It depends on the kind. }
        version: { const: 1 }
    Capacity:
      type: object
      required: [batch_cpu, batch_memory, mid_cpu, mid_memory, forecast_history, cpu, memory]
      properties:
        batch_cpu: { type: number, minimum: 0 }
        batch_memory: { type: integer, minimum: 0 }
        mid_cpu: { type: [number, "null"], minimum: 0, description: Null until there is enough history. }
        mid_memory: { type: [integer, "null"], minimum: 0 }
        forecast_history: { type: integer, description: The seconds that the forecast has learned from. }
        margin_percent: { type: number, description: What is added to a forecast peak. }
        cpu: { $ref: "#/components/schemas/Terms" }
        memory: { $ref: "#/components/schemas/Terms" }
    Terms:
      type: object
      description: Capacity is total x percent - reserved - others_used. Others are the services and the system.
      required: [total, percent, reserved, others_used, others_now, others_forecast, be_used]
      properties:
        total: { type: number }
        factor: { type: number, description: "For CPU: node.cpu_factor, by which the capacity is then multiplied." }
        percent: { type: number }
        reserved: { type: number }
        others_used: { type: number, description: Their peak within capacity.calm. For CPU it includes the share of idle LSE cores. }
        others_now: { type: number }
        others_forecast: { type: [number, "null"], description: "Their forecast peak, with the margin." }
        be_used: { type: [number, "null"] }
    Load:
      type: object
      required: [verdict, reason, cpu_percent, memory_percent, seconds, cpu, memory, pressure]
      properties:
        verdict: { enum: [idle, normal, hot] }
        reason: { type: string }
        cpu_percent: { type: number, description: "What all but BE used, over load.window." }
        memory_percent: { type: number, description: "What all work used, over load.window." }
        seconds: { type: integer, description: "How far back the samples go, which is less than 15m after a start." }
        cpu: { $ref: "#/components/schemas/Classes" }
        memory: { $ref: "#/components/schemas/Classes" }
        pressure:
          type: object
          required: [host, services, BE]
          additionalProperties:
            type: object
            required: [cpu, memory, io]
            additionalProperties:
              type: [object, "null"]
              description: The percentage of the time that some task waited, as the kernel averages it.
              required: [10s, 1m, 5m]
              additionalProperties: { type: number }
    Classes:
      type: object
      required: [LSE, LSR, LS, BE, SYSTEM, total]
      additionalProperties:
        type: object
        required: [now, 1m, 5m, 15m]
        properties:
          now: { type: [number, "null"] }
          1m: { $ref: "#/components/schemas/Window" }
          5m: { $ref: "#/components/schemas/Window" }
          15m: { $ref: "#/components/schemas/Window" }
    Window:
      type: [object, "null"]
      required: [mean, p95, peak]
      properties:
        mean: { type: number }
        p95: { type: number }
        peak: { type: number }
    Line:
      description: A reader should skip a type that it does not know.
      oneOf:
        - type: object
          required: [type, time, batch_cpu, batch_memory, mid_cpu, mid_memory, forecast_history, cpu, memory]
          properties:
            type: { const: capacity }
            time: { type: number }
            batch_cpu: { type: number, minimum: 0 }
            batch_memory: { type: integer, minimum: 0 }
            mid_cpu: { type: [number, "null"], minimum: 0, description: Null until there is enough history. }
            mid_memory: { type: [integer, "null"], minimum: 0 }
            forecast_history: { type: integer, description: The seconds that the forecast has learned from. }
            margin_percent: { type: number, description: What is added to a forecast peak. }
            cpu: { $ref: "#/components/schemas/Terms" }
            memory: { $ref: "#/components/schemas/Terms" }
        - type: object
          required: [type, time, verdict, reason, cpu_percent, memory_percent]
          properties:
            type: { const: load }
            time: { type: number }
            verdict: { enum: [idle, normal, hot] }
            reason: { type: string }
            cpu_percent: { type: number, description: "What all but BE used, over load.window." }
            memory_percent: { type: number, description: "What all work used, over load.window." }
        - type: object
          required: [type, time, event]
          properties: { type: { const: eviction }, time: { type: number }, event: { $ref: "#/components/schemas/Event" } }
        - type: object
          required: [type, time]
          properties: { type: { const: heartbeat }, time: { type: number } }
    Managed:
      type: object
      required: [group, cgroup, manager, on_starvation, jobs, notice]
      properties:
        group: { type: string }
        cgroup: { type: string }
        manager:
          type: object
          required: [user, unit, max_delay, kill_starved, max_hold, share_ceilings]
          properties:
            user: { type: string }
            unit: { type: [string, "null"] }
            max_delay: { type: number }
            kill_starved: { type: boolean }
            max_hold: { type: number }
            share_ceilings: { type: boolean }
        cgroups: { type: array, items: { type: string }, description: The group's key of that name. }
        on_starvation: { enum: [wait, freeze, evict] }
        jobs:
          type: array
          items:
            type: object
            required: [job, name, last, held]
            properties:
              job: { type: string }
              name: { type: [string, "null"], description: What the manager called it. }
              last: { type: boolean }
              held: { type: boolean, description: Whether the slowdown budget holds it. }
        notice:
          type: [object, "null"]
          required: [id, job, exact, trigger, reason, claimed, seconds_left]
          properties:
            id: { type: integer }
            job: { type: string, description: The job that colod would end. }
            exact: { type: boolean, description: Whether only that job's end answers the notice. }
            trigger: { enum: [watermark, growth, service_stall, job_stall, overrun, limit, cpu_starvation, slowdown, disk_space, manual] }
            reason: { type: string }
            claimed: { type: boolean }
            seconds_left: { type: number }
