#!/bin/sh
# run COMMAND...    becomes the command, with the submitted copy of the script that it starts
# run --find FILE   prints the file that a shell is to read in place of this one
# Beside this script, `files` has the copies and `shell` the rewritten ones, by absolute path.
_here=${0%/*}

_find() {
  case $1 in /*) _path=$1 ;; *) _path=$(pwd -P)/${1#./} ;; esac
  _parent=$(cd -P -- "${_path%/*}/" 2>/dev/null && pwd) && _path=${_parent%/}/${_path##*/}
  [ -f "$_here/shell$_path" ] || { [ -f "$_here/files$_path" ] && [ ! -h "$_here/files$_path" ]; }
}

if [ "$1" = --find ]; then
  if _find "$2" && [ -f "$_here/shell$_path" ]; then set -- "" "$_here/shell$_path"; fi
  printf '%s\n' "$2"
  exit
fi

case $1 in */*) _find "$1" ;; *) false ;; esac && {
  if [ -e "$1" ] && [ ! -x "$1" ]; then exec "$@"; fi  # which fails as it always would have
  IFS= read -r _line <"$_here/files$_path"
  case $_line in
    '#!'*) set -f; set -- ${_line#??} "$@"; set +f ;;
    *) if [ -f "$_here/shell$_path" ]; then set -- sh "$@"; else shift; exec "$_here/files$_path" "$@"; fi ;;
  esac
}

# The script is the first argument that is a file. A shell keeps its name as $0.
_looking=1 _first=1 _python=
for _word; do
  shift
  case $_looking$_first:${_word##*/} in
    1*:python | 1*:python[0-9]*) _python=1 ;;
  esac
  if [ "$_first" ] || [ ! "$_looking" ]; then
    _first=
  elif [ "$_python" ]; then
    case $_word in
      -c) _looking= ;;
      -m | *.py) _looking=; set -- "$@" "$_here/hook/sitecustomize.py" ;;
    esac
  elif _find "$_word"; then
    _looking=
    if [ -f "$_here/shell$_path" ]; then
      export _muster_script="$_here/shell$_path"
      set -- "$@" -c 'eval "$(cat "$_muster_script")"'
    else
      _word=$_here/files$_path
    fi
  elif [ "$_word" = -c ] || [ -f "$_word" ]; then
    case ${_word##*/} in sh | bash | zsh) ;; *) _looking= ;; esac
  fi
  set -- "$@" "$_word"
done
exec "$@"
