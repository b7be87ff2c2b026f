#!/usr/bin/env bash
# Installs whatever is missing of a set of programs.
#   tools.sh servers    what `make test-all` needs beyond Go, a JDK and Maven
#   tools.sh postgres   PostgreSQL alone, for `make test-apps`
#   tools.sh kubernetes an API server, for `make test-large`
#   tools.sh linter     golangci-lint
#   tools.sh basics     make, a JDK, Maven and the C compiler of the race detector, for CI
# Debian's packages need root or sudo. Those of conda-forge go to .cache/tools, and need micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

# installed looks where test/servers/programs.go does. A library is known by its header.
installed() {
	[[ ! -f /usr/include/$1 ]] || return 0
	PATH=$PATH:$PWD/.cache/tools/bin:/usr/sbin command -v "$1" >/dev/null || compgen -G "/usr/lib/postgresql/*/bin/$1" >/dev/null
}

# missing takes PROGRAM:PACKAGE pairs, and prints the packages whose programs are not installed.
missing() {
	local pair
	for pair in "$@"; do
		installed "${pair%%:*}" || printf '%s ' "${pair#*:}"
	done
}

from_debian() {
	local packages sudo=
	read -ra packages <<<"$(missing "$@")"
	((${#packages[@]})) || return 0
	((EUID == 0)) || sudo=sudo
	if ! installed apt-get || ! installed "${sudo:-env}"; then
		echo "Installing these Debian packages needs apt-get, and root or sudo: ${packages[*]}. Put their programs on PATH in another way." >&2
		exit 1
	fi
	echo "Installing ${packages[*]}"
	$sudo apt-get update -qq
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${packages[@]}" >/dev/null
}

from_conda_forge() {
	local packages action=create
	read -ra packages <<<"$(missing "$@")"
	((${#packages[@]})) || return 0
	if ! command -v micromamba >/dev/null; then
		echo "Installing ${packages[*]} needs micromamba. Install it, or put the program on PATH." >&2
		exit 1
	fi
	[[ ! -d .cache/tools/conda-meta ]] || action=install
	echo "Installing ${packages[*]}"
	micromamba "$action" --yes --quiet --prefix "$PWD/.cache/tools" --channel conda-forge --override-channels "${packages[@]}"
}

case ${1:-} in
servers)
	from_debian radosgw:radosgw ceph-mon:ceph-mon ceph-osd:ceph-osd initdb:postgresql pgbouncer:pgbouncer \
		kcat:kcat npm:npm promtool:prometheus chromium:chromium prlimit:util-linux git:git \
		gcc:build-essential librdkafka/rdkafka.h:librdkafka-dev openssl:openssl curl:curl
	# Debian's python3 may be there without the module that makes virtual environments.
	python3 -c 'import ensurepip' 2>/dev/null || from_debian ensurepip:python3-venv
	from_conda_forge weed:seaweedfs=4.18 helm:kubernetes-helm=4.2.0
	;;
kubernetes)
	from_conda_forge kube-apiserver:kubernetes-server=1.34.3 kubectl:kubernetes-client=1.34.3 etcd:etcd
	;;
postgres)
	from_debian initdb:postgresql
	;;
linter)
	from_conda_forge golangci-lint:golangci-lint=2.12.2
	;;
basics)
	from_debian make:make javac:default-jdk-headless mvn:maven gcc:build-essential
	;;
*)
	echo "usage: tools.sh servers|postgres|kubernetes|linter|basics" >&2
	exit 2
	;;
esac
