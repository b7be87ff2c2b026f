#!/usr/bin/env bash
# Works on the list of tests that `make test` left to `make test-all`, which test/rig/needs.go writes.
#   left.sh report LIST                     names the tests, by what they need
#   left.sh run LIST PATTERN COMMAND...     gives COMMAND the listed packages that match PATTERN, if there are any
set -euo pipefail

action=$1
list=$2
shift 2

report() {
	echo
	if [[ ! -s $list ]]; then
		echo "Passed, with nothing left to \`make test-all\`."
		return
	fi
	echo "Passed. These tests need more than Go, a JDK and Maven, and are left to \`make test-all\`, which installs it:"
	# Each need gets a line, with the number of tests and subtests in each package.
	awk -F '\t' '{ print $3 "\t" substr($1, 3) }' "$list" | sort -f | uniq -c | awk -F '\t' '
		{
			count = $1 + 0
			need = $1
			sub(/^ *[0-9]+ /, "", need)
			if (need == previous) {
				printf ", "
			} else {
				printf "%s  %-12s ", (NR > 1 ? "\n" : ""), need
			}
			printf "%d in %s", count, $2
			previous = need
		}
		END { print "" }'
	echo "Their names are in $list."
}

run() {
	local pattern=$1 packages
	shift
	packages=$(cut -f 1 "$list" | sort -u | { grep -E "$pattern" || true; })
	if [[ -n $packages ]]; then
		# shellcheck disable=SC2086 # Each package is an argument.
		"$@" $packages
	fi
}

case $action in
report | run) "$action" "$@" ;;
*)
	echo "left.sh: the action is report or run, not $action" >&2
	exit 2
	;;
esac
