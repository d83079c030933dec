#!/usr/bin/env bash
# Lints and type-checks the examples in Go, Python and JavaScript. Those in Java and C# are checked as they are built.
set -euo pipefail
cd "$(dirname "$0")/../../examples"

(cd go && "$CRI_SHIM_TOOLS/golangci-lint/golangci-lint" run --allow-parallel-runners)

python=$CRI_SHIM_TOOLS/python-lint
"$python/ruff" check --quiet --no-cache --line-length 120 --select E,F,B,I,UP .
"$python/python3" -m mypy --strict --no-error-summary --cache-dir "$python/cache" ./*/*.py

javascript=$CRI_SHIM_TOOLS/javascript-lint
"$javascript/node_modules/.bin/eslint" --config "$javascript/eslint.config.mjs" node
"$javascript/node_modules/.bin/tsc" --noEmit --allowJs --checkJs --strict --module nodenext \
	--typeRoots "$javascript/node_modules/@types" --types node node/*.js
