# An environment as data: one NAME=VALUE to a line, of which the last wins. The shell's own variables will not do, since
# it drops names such as BASH_FUNC_module%%, resets others, and needs some for itself.
#
# Every entry point begins here. The job's variables are live in this file, so its own have a prefix.

set +euxaC -f
unset IFS
_jt_newline='
'
# Stands for a newline within a value. UTF-8 never has this byte.
_jt_mark=$(printf '\377')

# Whether the shell can export a name and be unaffected. The others go through the arguments of `env`.
is_plain() {
  case $1 in
    '' | [0-9]* | *[!A-Za-z0-9_]* | _jt_* | PATH | LC_ALL | IFS | OPTIND | OPTARG | PPID | UID | EUID | GROUPS | \
      PS[0-4] | RANDOM | SRANDOM | SECONDS | LINENO | SHELLOPTS | BASHOPTS | BASHPID | BASH_* | FUNCNAME | HISTCMD | \
      EPOCHSECONDS | EPOCHREALTIME | PIPESTATUS | DIRSTACK | POSIXLY_CORRECT) return 1 ;;
  esac
}

environment_of() { tr '\000\n' '\n\377' <"/proc/$1/environ"; }

# Moves this process's variables into $environment, so that they cannot disturb what follows.
take_environment() {
  # As /bin/sh, bash has imported the job's functions.
  unset -f cat cd command dd echo env grep kill ls mkdir mkfifo mv printf read rm sleep tee tr wait
  _jt_path=$PATH
  unset PATH LC_ALL
  PATH=/usr/bin:/bin:$_jt_path LC_ALL=C
  _jt_entries=$(environment_of $$)
  IFS=$_jt_newline
  for _jt_entry in $_jt_entries; do
    case $_jt_entry in PWD=*) continue ;; esac
    ! is_plain "${_jt_entry%%=*}" || unset "${_jt_entry%%=*}"
  done
  unset IFS
  environment=$_jt_entries
}

# Sets $value, and fails if there is no such variable.
get() {
  value=
  case $_jt_newline$environment in *"$_jt_newline$1="*) ;; *) return 1 ;; esac
  IFS=$_jt_newline
  for _jt_entry in $environment; do
    case $_jt_entry in "$1="*) value=${_jt_entry#*=} ;; esac
  done
  unset IFS
  case $value in *"$_jt_mark"*) replace "$value" "$_jt_mark" "$_jt_newline" && value=$_jt_replaced ;; esac
}

put() {
  for _jt_entry; do
    replace "$_jt_entry" "$_jt_newline" "$_jt_mark"
    environment=$environment$_jt_newline$_jt_replaced
  done
}

put_if_unset() { get "${1%%=*}" || put "$1"; }

# TEXT OLD NEW. Sets $_jt_replaced.
replace() {
  _jt_replaced='' _jt_rest=$1
  while :; do
    case $_jt_rest in *"$2"*) ;; *) break ;; esac
    _jt_head=${_jt_rest%%"$2"*}
    _jt_replaced=$_jt_replaced$_jt_head$3 _jt_rest=${_jt_rest#"$_jt_head$2"}
  done
  _jt_replaced=$_jt_replaced$_jt_rest
}

# Keeps the variables for whose names the command succeeds.
keep_variables() {
  _jt_entries=
  IFS=$_jt_newline
  for _jt_entry in $environment; do
    ! "$@" "${_jt_entry%%=*}" || _jt_entries=$_jt_entries$_jt_newline$_jt_entry
  done
  unset IFS
  environment=$_jt_entries
}

# How $environment differs from $1: $changed has entries, and $removed has names. Both are lines.
# shellcheck disable=SC2034
compare_environment() {
  changed='' removed='' _jt_seen=$_jt_newline
  IFS=$_jt_newline
  for _jt_entry in $environment; do
    # An entry that overrides a changed one is a change too, even if it restores the first value.
    case $changed in *"$_jt_newline${_jt_entry%%=*}="*) ;; *)
      case $_jt_newline$1$_jt_newline in *"$_jt_newline$_jt_entry$_jt_newline"*)
        _jt_seen=$_jt_seen${_jt_entry%%=*}$_jt_newline
        continue ;;
      esac ;;
    esac
    changed=$changed$_jt_newline$_jt_entry _jt_seen=$_jt_seen${_jt_entry%%=*}$_jt_newline
  done
  for _jt_entry in $1; do
    _jt_name=$_jt_newline${_jt_entry%%=*}
    case $_jt_seen in *"$_jt_name$_jt_newline"*) ;; *) removed=$removed$_jt_name ;; esac
  done
  unset IFS
}

# Becomes the command, with $environment. `env` is run by way of $1, and with the option $2, where these are not empty.
exec_with_environment() {
  _jt_through=$1 _jt_option=$2 _jt_odd=
  shift 2
  # `env` would take such a program for a variable.
  case $1 in *=* | -*) set -- "$(command -v nice)" -n 0 -- "$@" ;; esac
  _jt_env=$(command -v env)
  IFS=$_jt_newline
  for _jt_entry in $environment; do
    _jt_name=${_jt_entry%%=*}
    case $_jt_name in PWD | _ | "$_jt_entry" | -*) continue ;; esac
    if is_plain "$_jt_name"; then
      replace "$_jt_entry" "$_jt_mark" "$_jt_newline"
      export "${_jt_replaced?}"
    else
      _jt_odd=$_jt_entry$_jt_newline$_jt_odd
    fi
  done 2>/dev/null
  for _jt_entry in $_jt_odd; do
    replace "$_jt_entry" "$_jt_mark" "$_jt_newline"
    set -- "$_jt_replaced" "$@"
  done
  export PWD
  exec ${_jt_through:+"$_jt_through"} "$_jt_env" ${_jt_option:+"$_jt_option"} "$@"
}

take_environment
