# Read by run.sh in a pod that has a stager. The lines are those of muster/staging/protocol.py,
# and 74 is its FAILURE_CODE. `_stores` and `_save_every` are set above this text.
# The end of any child interrupts the wait for a pipe's other side.
{
  until command exec 8>/muster/state/requests; do [ -w /muster/state/requests ] || exit 74; done
  until command exec 9</muster/state/replies; do [ -r /muster/state/replies ] || exit 74; done
} 2>/dev/null
_report() { echo "muster: $1"; echo "$2$1" >/dev/termination-log; }
_ask() {
  # The stager may run as another user. `chmod -R` would not enter a directory of that user's.
  [ -O /muster/state/replies ] || [ "$1" = prepare ] ||
    bb find /muster/data/outputs/ "$MUSTER_CHECKPOINT_DIR" ! -type l ! -perm -005 \
      -exec /muster/busybox chmod a+rX {} + 2>/dev/null
  echo "$1" >&8 2>/dev/null
  while read -r _reply _text <&9; do
    case $_reply:${_text%% *} in
      say:*) echo "muster: $_text" ;;
      done:$1) return 0 ;;
      failed:save) echo "muster: ${_text#* }"; [ "$1" != save ] || return 0 ;;
      failed:$1) _report "${_text#* }"; return 74 ;;
      refused:$1) _report "${_text#* }" 'muster-refused: '; return 74 ;;
    esac
  done
  _report 'the process that moves its data died'
  return 74
}
before() {
  # In a shell of its own, which SIGTERM can end.
  (trap '' PIPE; _ask prepare) || [ -e /muster/state/stopping ] || exit 74
  [ "$_stores" ] && [ ! -e /muster/state/stopping ] || return 0
  _prepared=1
  (trap '' PIPE; while bb sleep "$_save_every" && _ask save; do :; done; kill -TERM -1) &
}
after() {
  [ "$_prepared" ] || return 0
  [ "$_status" = 137 ] && _leave=abandon || _leave=leave
  if [ -e /muster/state/stopping ]; then
    _ask $_leave
    echo muster-interrupted >/dev/termination-log
  elif [ -e /muster/state/wrapping-up ]; then
    _ask finish && echo muster-interrupted >/dev/termination-log || _status=74
  elif [ "$_status" = 0 ]; then
    _ask finish || _status=74
  else
    _ask $_leave
  fi
}
