# Slurm's host lists, such as gpu[01-04,07],cpu1.

MOST_HOSTS=65536

# Sets $plain to a number without its leading zeros, which would make it octal.
unpad() { plain=${1#"${1%%[!0]*}"} && plain=${plain:-0}; }

# DONE REST: prints the names that begin with DONE, which has no brackets left.
expand_name() {
  case $2 in
    *\[*\]*) ;;
    *\[* | *\]*) return 1 ;;
    *)
      [ $((printed += 1)) -le $MOST_HOSTS ] && printf '%s\n' "$1$2"
      return ;;
  esac
  inside=${2#*\[}
  # The arguments hold what must outlast the recursion: the start, the end, the ranges left, and the current range.
  set -- "$1${2%%\[*}" "${inside#*\]}" "${inside%%\]*},"
  while [ "$3" ]; do
    range=${3%%,*}
    low=${range%%-*} high=${range#*-}
    is_number "$low" && is_number "$high" || return
    unpad "$high" && high=$plain && unpad "$low"
    [ "$plain" -le "$high" ] || return
    set -- "$1" "$2" "${3#*,}" "$plain" "$high" "${#low}"
    while [ "$4" -le "$5" ]; do
      padded=$4
      while [ "${#padded}" -lt "$6" ]; do padded=0$padded; done
      expand_name "$1$padded" "$2" || return
      set -- "$1" "$2" "$3" $(($4 + 1)) "$5" "$6"
    done
  done
}

# Prints each name on a line. Fails if the list is malformed, or too long.
expand_hosts() (
  printed=0 item='' IFS=", $newline"
  for piece in $1; do
    item=$item$piece
    # A comma within brackets does not end the name.
    case ${item##*\]} in *\[*) item=$item, && continue ;; esac
    [ -z "$item" ] || expand_name '' "$item" || exit
    item=
  done
  [ -z "$item" ]
)

end_range() { if [ "$first" = "$last" ]; then ranges=$ranges,$first; else ranges=$ranges,$first-$last; fi; }

end_group() {
  [ "$first" ] || return 0
  end_range
  case ${ranges#,} in *[,-]*) list="$list,${prefix}[${ranges#,}]" ;; *) list=$list,$prefix$first ;; esac
  first='' ranges=
}

# Prints the names as one list, in their order.
compress_hosts() {
  list='' first='' ranges='' prefix=
  for name; do
    digits=${name##*[!0-9]}
    if ! is_number "$digits"; then
      end_group
      list=$list,$name
      continue
    fi
    [ "${name%"$digits"}" = "$prefix" ] || end_group
    if [ "$first" ]; then
      unpad "$last"
      next=$((plain + 1))
      while [ "${#next}" -lt "${#first}" ]; do next=0$next; done
      [ "$digits" = "$next" ] || { end_range && first=; }
    fi
    prefix=${name%"$digits"} first=${first:-$digits} last=$digits
  done
  end_group
  printf '%s\n' "${list#,}"
}
