# The steps of a TES task. script.py writes the calls, and views.py reads what they print.
# Set above: `_busybox` in a pod, whose image may have no tools, and the directory `_scratch`.
tool() { $_busybox "$@"; }
say() { printf '\nmuster: %s\n' "$1"; }
fail() { say "the task cannot go on: $1"; exit 74; }
trap '_stopping=1' TERM

make_directory() {
  tool mkdir -p "$_root$1" || fail "cannot make $1; if the image's user may not, name it in volumes"
}
write() { # PATH TEXT
  make_directory "${1%/*}/"
  printf %s "$2" >"$_root$1" && tool chmod 755 "$_root$1" || fail "cannot write the input $1"
}
copy_input() { # PATH SOURCE cp|mv
  [ -e "$2" ] || fail "the input $2 does not exist"
  if [ -d "$2" ]; then
    make_directory "$1"; tool cp -RL "$2/." "$_root$1"
  else
    make_directory "${1%/*}/"; tool "$3" "$2" "$_root$1"
  fi || fail "cannot copy the input $2 to $1"
}

execute() { # NUMBER IGNORE_ERROR WORKDIR STDIN STDOUT STDERR EXPORTS COMMAND...
  [ -z "$_stopping" ] || exit 143
  _number=$1 _ignore=$2 _workdir=$3 _in=$4 _out=${5:-$_scratch/stdout} _err=$6 _exports=$7
  shift 7
  for _each in "$_workdir" "${_out%/*}" "${_err%/*}"; do make_directory "$_each/"; done
  [ -z "$_in" ] || [ -r "$_in" ] || fail "cannot read $_in, the stdin of executor $_number"
  _began=$(tool date +%s)
  say "executor $_number starts at $_began"
  (
    exec 2>&1 <"${_in:-/dev/null}" >"$_out"
    case $_err in '') ;; "$_out") exec 2>&1 ;; *) exec 2>"$_err" ;; esac
    cd "${_workdir:-.}" || exit
    eval "$_exports"
    # By its full path, since some builds of busybox would run a program of their own by that name.
    _program=$([ "$_busybox" ] && tool which -- "$1") || _program=$1
    shift
    exec "$_program" "$@"
  )
  _code=$?
  [ ! -f "$_err" ] || tool tail -c 65536 "$_err"
  say "executor $_number wrote"
  [ ! -f "$_out" ] || tool tail -c 65536 "$_out"
  tool rm -f "$_scratch/stdout"
  # Each end repeats the earlier ones, since only the last part of a long log is read.
  _ends="$_ends${_ends:+; }executor $_number ran from $_began to $(tool date +%s), exit code $_code"
  say "$_ends"
  [ "$_code" = 0 ] || [ "$_ignore" ] || exit $((_code == 74 ? 1 : _code))
}

copy_output() { # NUMBER PATH TARGET
  [ -z "$_stopping" ] || exit 143
  [ -e "$2" ] || fail "no executor made the output $2"
  if [ -d "$2" ]; then
    tool mkdir -p "$_host$3" && tool cp -RL "$2/." "$_host$3"
  else
    tool mkdir -p "$_host${3%/*}" && tool cp -L "$2" "$_host${3%/}"
  fi || fail "cannot copy the output $2"
  say "output $1 has"
  tool find -L "$2" -type f -exec $_busybox wc -c {} +
}
copy_output_matches() { # NUMBER PATTERN PREFIX TARGET
  IFS=
  for _match in $2; do
    [ ! -e "$_match" ] || copy_output "$1" "$_match" "$4/${_match#"$3"}"
  done
  unset IFS
}

save_files() { # PATH...
  for _each; do shift; [ ! -e "$_each" ] || set -- "$@" ".$_each"; done
  [ $# = 0 ] || tool tar -c -f "$MUSTER_CHECKPOINT_DIR/files.tar" -C / "$@" ||
    fail "cannot keep its files for the next executor"
}
restore_files() {
  [ ! -e "$TES_EARLIER/files.tar" ] || tool tar -x -o -f "$TES_EARLIER/files.tar" -C / ||
    fail "cannot restore the files of the executor before"
}
