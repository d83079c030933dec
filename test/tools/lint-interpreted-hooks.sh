#!/usr/bin/env bash
# Lints and type-checks the runtime hooks for Python, Node and Ruby, and the programs that test them.
set -euo pipefail
cd "$(dirname "$0")/../.."
hooks=checkpoint/internal/runtimehook
programs=test/e2e/testdata

python=$CRI_SHIM_TOOLS/python-lint
ruff=("$python/ruff" check --quiet --no-cache --line-length 120 --select 'E,F,B,I,UP')
"${ruff[@]}" --target-version py37 $hooks/python
"${ruff[@]}" $programs/python
mypy=("$python/python3" -m mypy --strict --no-error-summary --cache-dir "$python/cache")
"${mypy[@]}" $hooks/python/sitecustomize.py $hooks/python/cri_shim_hook
"${mypy[@]}" $programs/python

javascript=$CRI_SHIM_TOOLS/javascript-lint
"$javascript/node_modules/.bin/eslint" --config "$javascript/eslint.config.mjs" $hooks/node $programs/node
"$javascript/node_modules/.bin/tsc" --noEmit --allowJs --checkJs --strict --module nodenext \
	--typeRoots "$javascript/node_modules/@types" --types node $hooks/node/*.cjs $programs/node/*js

# Ruby looks for its libraries under /usr unless it is told where they were unpacked.
ruby=$CRI_SHIM_TOOLS/ruby-lint
usr=$ruby/root/usr
RUBYLIB=$(printf '%s:' "$usr"/lib/ruby/vendor_ruby "$usr"/lib/ruby/[0-9]* "$usr"/lib/*-linux-gnu/ruby/[0-9]*)
GEM_PATH=$(printf '%s:' "$usr"/share/rubygems-integration/* "$usr"/lib/ruby/gems/*)
export RUBYLIB=${RUBYLIB%:} GEM_PATH=${GEM_PATH%:}
"$ruby/ruby" "$usr/bin/rubocop" --cache false --format emacs --config test/tools/rubocop.yml $hooks/ruby $programs/ruby
"$ruby/ruby" "$usr"/bin/rbs[0-9]* -I $hooks/ruby validate
