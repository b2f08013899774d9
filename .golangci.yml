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
          files: ["${base-path}/dag/*.go", "${base-path}/children/*.go", "${base-path}/observe/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/ctrlkit/ctrlkit$, github.com/ctrlkit/ctrlkit/internal]
          deny:
            - {pkg: github.com/ctrlkit/ctrlkit, desc: see docs/architecture.md}
        kittest:
          files: ["${base-path}/kittest/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/ctrlkit/ctrlkit/internal, github.com/ctrlkit/ctrlkit/memcluster]
          deny:
            - {pkg: github.com/ctrlkit/ctrlkit, desc: see docs/architecture.md}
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
