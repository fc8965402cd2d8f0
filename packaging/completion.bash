# shellcheck shell=bash
eval "$(entitled completions bash)"
