#!/usr/bin/env bash
# Prints the argument for go test's -run, -bench or -skip that matches exactly the names in some lists.
#
#   pattern.sh LIST...
#
# LIST is the name of a file here, without ".txt". WITHIN is a pattern that picks among the subtests of each name.
set -euo pipefail
cd "$(dirname "$0")"

grep -h '^[^#]' "${@/%/.txt}" | while read -r name; do
	echo "^${name//\//\$/^}\$${WITHIN:+/($WITHIN)}"
done | paste -s -d '|'
