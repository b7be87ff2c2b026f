#!/usr/bin/env bash
# Installs SeaweedFS and golangci-lint into .cache/tools unless they are on PATH, and checks for the other servers.
set -euo pipefail
cd "$(dirname "$0")/.."

if ! command -v weed >/dev/null || ! command -v golangci-lint >/dev/null; then
	if ! command -v micromamba >/dev/null; then
		echo "The tests need weed (SeaweedFS) and golangci-lint. Put both on PATH, or install micromamba to have them fetched." >&2
		exit 1
	fi
	micromamba create --yes --quiet --prefix "$PWD/.cache/tools" --channel conda-forge --override-channels \
		seaweedfs=4.18 golangci-lint=2.12.2
fi
for program in radosgw kcat npm promtool chromium; do
	if ! command -v "$program" >/dev/null; then
		echo "The tests need Ceph, kcat, npm, promtool, Chromium and PostgreSQL. On Debian: apt-get install --no-install-recommends radosgw ceph-mon ceph-osd kcat npm prometheus chromium postgresql" >&2
		exit 1
	fi
done
