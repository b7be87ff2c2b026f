#!/usr/bin/env bash
# Runs every fuzz target for the given time, such as 30s.
set -euo pipefail
cd "$(dirname "$0")/.."

grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9]*' internal | while IFS=: read -r file target; do
	echo "== ${target#func }"
	go test "./$(dirname "$file")" -run '^$' -fuzz "^${target#func }\$" -fuzztime "$1" -fuzzminimizetime 5s
done
