version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    forbidigo:
      forbid:
        - pattern: ^(os\.Exit|log\.Fatal.*|log\.Panic.*)$
          msg: only a main package may end the process
  exclusions:
    rules:
      - linters: [forbidigo]
        path: main\.go$
      # What is written is closed and checked before this runs.
      - linters: [errcheck]
        source: ^\s*defer .*(Close|Remove|RemoveAll)\(.*\)$
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/yarder-project/yarder]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
