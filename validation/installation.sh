#!/usr/bin/env bash
# Install the last commit as users do, each time into a new environment outside the checkout. Then run the main job
# there, with the installation and the home folder read-only.
#
#   PYTHONS       The interpreters to try. By default python3.
#   SOURCES       wheel, git or both, which is the default.
#   OWN_TORCH     If set, the environments see their interpreter's packages, which spares the download of PyTorch.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH XDG_CACHE_HOME XDG_CONFIG_HOME NUMBA_CACHE_DIR MPLCONFIGDIR TRITON_CACHE_DIR

# Run a command that cannot write to a folder. Root ignores permissions, so for root it is mounted read-only.
with_read_only() {
  if ((EUID)); then
    chmod -R a-w "$1" && "${@:2}"
  elif unshare --mount true 2>/dev/null; then
    # shellcheck disable=SC2016
    unshare --mount bash -c 'mount --bind -o ro "$0" "$0" && exec "$@"' "$@"
  else
    chmod -R a-w "$1" && setpriv --bounding-set=-dac_override --inh-caps=-dac_override "${@:2}"
  fi
}

main_job() {
  set -euo pipefail
  if touch "$HOME/probe" 2>/dev/null; then
    echo "$HOME can be written, so this would prove nothing." >&2
    exit 1
  fi
  distgen simulate --samples 600 --variants 1000 --out cohort
  distgen import cohort --out cohort.vcz
  distgen knn cohort.vcz --test 0.2 --out run
  distgen predict run cohort --out again
  python - <<'PYTHON'
import json, pathlib, sys
import distgen, pandas

assert distgen.__file__.startswith(sys.prefix), distgen.__file__
found = json.loads(pathlib.Path("run/summary.json").read_bytes())["heritability"]
assert abs(found["estimate"] - 0.5) < 3 * found["se"] < 0.45, found
fitted, again = (pandas.read_csv(f"{run}/predictions.tsv", sep="\t")["predicted"] for run in ("run", "again"))
assert (fitted - again).abs().max() < 1e-3 < fitted.std()
assert "<img" in pathlib.Path("run/report.html").read_text()
PYTHON
}
export -f main_job

venv_options=() pip_options=(--constraint "$checkout/constraints.txt")
if [[ -n ${OWN_TORCH:-} ]]; then
  venv_options=(--system-site-packages) pip_options=()
fi

for python in ${PYTHONS:-python3}; do
  for source in ${SOURCES:-wheel git}; do
    start=$SECONDS
    place=$(mktemp -d -p "$work")
    mkdir -p "$place"/{fixed/home,job,tmp}
    "$python" -m venv "${venv_options[@]}" "$place/fixed/venv"
    pip=("$place/fixed/venv/bin/python" -m pip --quiet)
    package="git+file://$checkout"
    if [[ $source == wheel ]]; then
      # From a copy, since setuptools would pack whatever an earlier build left in the checkout.
      mkdir "$place/source" && git -C "$checkout" archive HEAD | tar -x -C "$place/source"
      "${pip[@]}" wheel --no-deps --wheel-dir "$place/dist" "$place/source"
      package=$(echo "$place"/dist/*.whl)
    fi
    "${pip[@]}" install "${pip_options[@]}" "$package"
    if ! (cd "$place/job" && with_read_only "$place/fixed" env HOME="$place/fixed/home" TMPDIR="$place/tmp" \
      PATH="$place/fixed/venv/bin:$PATH" bash -c main_job >/dev/null 2>"$place/errors") || [[ -s $place/errors ]]; then
      cat "$place/errors" >&2
      echo "$("$python" --version), from the $source: the job failed or warned." >&2
      exit 1
    fi
    echo "$("$python" --version), from the $source: installed and ran read-only, in $((SECONDS - start)) s."
    chmod -R u+w "$place" && rm -rf "$place"
  done
done
