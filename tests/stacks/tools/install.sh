#!/usr/bin/env bash
# Build what the tests on real stacks need, in the folder given. After this they need no network.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
rm -rf "$1"
mkdir -p "$1"
cd -P "$1"

conda() { micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$PWD/$1" "${@:2}"; }
conda lint actionlint shellcheck
conda old-git git=2.31
conda old-python python=3.10 pip
old-python/bin/python -m pip install --quiet pytest

python -m venv packages
packages/bin/pip install --quiet --requirement "$here/requirements.txt"
packages/bin/pip download --quiet --dest wheels colorama editables hatchling pytest  # uv locks for Windows too

mkdir node
cp "$here/package.json" node/
cd node
npm install --package-lock-only --cache cache --no-audit --no-fund
npm ci --cache cache --no-audit --no-fund # fills the cache with all that the tests' own `npm ci` asks for
