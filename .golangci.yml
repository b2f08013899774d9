version: "2"
run:
  timeout: 30m
  build-tags: [jaeger]
linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    depguard:
      rules:
        foundations:
          files: ["${base-path}/*.go", "${base-path}/ensure/*.go", "${base-path}/memcluster/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/ctrlkit/ctrlkit/internal, github.com/ctrlkit/ctrlkit/memcluster/internal]
          deny:
            - {pkg: github.com/ctrlkit/ctrlkit, desc: see docs/architecture.md}
        reconcilers:
          files: ["${base-path}/dag/*.go", "${base-path}/children/*.go", "${base-path}/observe/*.go", "${base-path}/external/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/ctrlkit/ctrlkit$, github.com/ctrlkit/ctrlkit/internal]
          deny:
            - {pkg: github.com/ctrlkit/ctrlkit, desc: see docs/architecture.md}
        inspect:
          files: ["${base-path}/inspect/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/ctrlkit/ctrlkit/internal]
          deny:
            - {pkg: github.com/ctrlkit/ctrlkit, desc: see docs/architecture.md}
        kittest:
          files: ["${base-path}/kittest/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/ctrlkit/ctrlkit/internal, github.com/ctrlkit/ctrlkit/kittest/internal, github.com/ctrlkit/ctrlkit/memcluster]
          deny:
            - {pkg: github.com/ctrlkit/ctrlkit, desc: see docs/architecture.md}
        # The layers of docs/architecture.md. Each may import only those before it.
        layer-0:
          files: ["${base-path}/internal/errkit/*.go", "${base-path}/internal/backoff/*.go", "${base-path}/internal/ledger/*.go", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/ctrlkit/ctrlkit, desc: see docs/architecture.md}
        layer-1:
          files: ["${base-path}/internal/object/*.go", "${base-path}/internal/discovery/*.go", "${base-path}/internal/limiter/*.go", "${base-path}/internal/manifest/*.go", "${base-path}/internal/events/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ctrlkit/ctrlkit/internal/errkit
            - github.com/ctrlkit/ctrlkit/internal/backoff
            - github.com/ctrlkit/ctrlkit/internal/ledger
          deny:
            - {pkg: github.com/ctrlkit/ctrlkit, desc: see docs/architecture.md}
        layer-2:
          files: ["${base-path}/internal/queue/*.go", "${base-path}/internal/view/*.go", "${base-path}/internal/telemetry/*.go", "${base-path}/internal/finalizer/*.go", "${base-path}/internal/apply/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ctrlkit/ctrlkit/internal/errkit
            - github.com/ctrlkit/ctrlkit/internal/backoff
            - github.com/ctrlkit/ctrlkit/internal/ledger
            - github.com/ctrlkit/ctrlkit/internal/object
            - github.com/ctrlkit/ctrlkit/internal/discovery
            - github.com/ctrlkit/ctrlkit/internal/limiter
            - github.com/ctrlkit/ctrlkit/internal/manifest
            - github.com/ctrlkit/ctrlkit/internal/events
          deny:
            - {pkg: github.com/ctrlkit/ctrlkit, desc: see docs/architecture.md}
        layer-3:
          files: ["${base-path}/internal/status/*.go", "${base-path}/internal/decode/*.go", "${base-path}/internal/child/*.go", "${base-path}/internal/remote/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ctrlkit/ctrlkit/internal/errkit
            - github.com/ctrlkit/ctrlkit/internal/backoff
            - github.com/ctrlkit/ctrlkit/internal/ledger
            - github.com/ctrlkit/ctrlkit/internal/object
            - github.com/ctrlkit/ctrlkit/internal/discovery
            - github.com/ctrlkit/ctrlkit/internal/limiter
            - github.com/ctrlkit/ctrlkit/internal/manifest
            - github.com/ctrlkit/ctrlkit/internal/events
            - github.com/ctrlkit/ctrlkit/internal/queue
            - github.com/ctrlkit/ctrlkit/internal/view
            - github.com/ctrlkit/ctrlkit/internal/telemetry
            - github.com/ctrlkit/ctrlkit/internal/finalizer
            - github.com/ctrlkit/ctrlkit/internal/apply
          deny:
            - {pkg: github.com/ctrlkit/ctrlkit, desc: see docs/architecture.md}
        layer-4:
          files: ["${base-path}/internal/host/*.go", "${base-path}/internal/link/*.go", "${base-path}/internal/uses/*.go", "!$test"]
          list-mode: lax
          allow:
            - github.com/ctrlkit/ctrlkit/internal/errkit
            - github.com/ctrlkit/ctrlkit/internal/backoff
            - github.com/ctrlkit/ctrlkit/internal/ledger
            - github.com/ctrlkit/ctrlkit/internal/object
            - github.com/ctrlkit/ctrlkit/internal/discovery
            - github.com/ctrlkit/ctrlkit/internal/limiter
            - github.com/ctrlkit/ctrlkit/internal/manifest
            - github.com/ctrlkit/ctrlkit/internal/events
            - github.com/ctrlkit/ctrlkit/internal/queue
            - github.com/ctrlkit/ctrlkit/internal/view
            - github.com/ctrlkit/ctrlkit/internal/telemetry
            - github.com/ctrlkit/ctrlkit/internal/finalizer
            - github.com/ctrlkit/ctrlkit/internal/apply
            - github.com/ctrlkit/ctrlkit/internal/status
            - github.com/ctrlkit/ctrlkit/internal/decode
            - github.com/ctrlkit/ctrlkit/internal/remote
          deny:
            - {pkg: github.com/ctrlkit/ctrlkit, desc: see docs/architecture.md}
        no-test-code:
          files: ["${base-path}/*.go", "${base-path}/dag/*.go", "${base-path}/children/*.go", "${base-path}/observe/*.go", "${base-path}/ensure/*.go", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/ctrlkit/ctrlkit/internal/testing, desc: only tests and test kits use it}
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: error-return
        - name: indent-error-flow
        - name: superfluous-else
        - name: unreachable-code
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
