#!/bin/sh
# A CI step that fails when a model no longer fits its memory budget, even once it is optimized.
# Flags after the budget go to `lowtide optimize`, --server among them. In GitHub Actions:
#
#     - run: examples/check_budget.sh model.onnx 512MiB --dim batch=8
#     - if: always()
#       uses: actions/upload-artifact@v4
#       with: {name: memory-report, path: lowtide-out/report.html}
set -u

graph=${1:?Usage: $0 GRAPH BUDGET [FLAGS]}
budget=${2:?Usage: $0 GRAPH BUDGET [FLAGS]}
shift 2

lowtide optimize "$graph" --output lowtide-out --budget "$budget" --max-overhead 10% "$@"
status=$?

case $status in
0) echo "$graph fits in $budget." ;;
3) echo "$graph does not fit in $budget. lowtide-out/report.html shows what holds the peak." >&2 ;;
*) echo "$graph could not be checked." >&2 ;;
esac
exit $status
