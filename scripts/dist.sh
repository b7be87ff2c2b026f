#!/usr/bin/env bash
# Usage: dist.sh DIRECTORY PLATFORM...
# Makes an archive for each platform, such as linux/amd64, and their checksums.
set -euo pipefail
cd "$(dirname "$0")/.."

out=$1
shift
mkdir -p "$out"
rm -f "$out"/yarder-*.tar.gz
for platform in "$@"; do
	name=yarder-$(cat internal/version/VERSION)-${platform/\//-}
	mkdir -p "$out/$name"
	CGO_ENABLED=0 GOOS=${platform%/*} GOARCH=${platform#*/} go build -trimpath -ldflags=-s -o "$out/$name/yarder" ./cmd/yarder
	cp -R dist/yarder-kafka.jar LICENSE README.md docs deploy "$out/$name"
	tar -czf "$out/$name.tar.gz" -C "$out" "$name"
	rm -r "${out:?}/$name"
done
cd "$out"
if command -v sha256sum >/dev/null; then sha256sum -- *.tar.gz; else shasum -a 256 -- *.tar.gz; fi >SHA256SUMS
cat SHA256SUMS
