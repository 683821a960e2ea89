#!/bin/sh
# Starts a worker as if on another machine: Beam's own boot program installs what was staged into
# an environment that has only headrace's dependencies, and the folder $HIDDEN looks empty.
set -eu
unset PYTHONPATH
home=$(mktemp -d -p "$WORKER_HOMES")
cd "$home"
python=$RUNNERS/workers/bin/python
packages='import sysconfig; print(sysconfig.get_path("purelib"))'
"$python" -m venv --without-pip env
"$python" -c "$packages" >"$(env/bin/python -c "$packages")/dependencies.pth"
if env/bin/python -c 'import headrace' 2>/dev/null; then exit 1; fi

export PATH="$home/env/bin:$PATH" RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1 PIP_NO_INDEX=1
exec unshare --mount sh -c 'mount -t tmpfs none "$HIDDEN" && exec "$@"' - \
  "$RUNNERS/container" --semi_persist_dir="$home" "$@"
