# srun's command line, read as GNU's getopt_long would. Each option goes to `take`, in `srun_options.sh`.
# $OPTIONS is the table of `domain/slurm/option_names.py`.

mistake() {
  say "srun: $1" 'Try "srun --help" for more information'
  exit 255
}

# Sets $option, and $kind to =, ? or nothing.
use_entry() {
  option=${1%[=?]}
  kind=${1#"$option"} option=${option%,?}
}

find_long() {
  matches='' count=0
  for entry in $OPTIONS; do
    case $entry in
      "$1" | "$1"[=?] | "$1",? | "$1",?[=?]) use_entry "$entry" && return ;;
      "$1"*) use_entry "$entry" && matches="$matches '--$option'" count=$((count + 1)) ;;
    esac
  done
  [ $count -gt 0 ] || mistake "unrecognized option '$2'"
  [ $count = 1 ] || mistake "option '$2' is ambiguous; possibilities:$matches"
}

find_short() {
  for entry in $OPTIONS; do
    case $entry in *,"$1" | *,"$1"[=?]) use_entry "$entry" && return ;; esac
  done
  mistake "invalid option -- '$1'"
}

# Sets $used to the number of words before the command.
read_options() {
  used=$#
  while [ $# -gt 0 ]; do
    word=$1
    case $word in
      --) shift && break ;;
      --*)
        shift
        typed=${word#--}
        find_long "${typed%%=*}" "$word"
        case $kind,$typed in
          ,*=*) mistake "option '--$option' doesn't allow an argument" ;;
          ?,*=*) take "$option" "${typed#*=}" ;;
          =,*)
            [ $# -gt 0 ] || mistake "option '--$option' requires an argument"
            take "$option" "$1"
            shift ;;
          *) take "$option" ;;
        esac ;;
      -?*)
        shift
        letters=${word#-}
        while [ "$letters" ]; do
          letter=${letters%"${letters#?}"} letters=${letters#?}
          find_short "$letter"
          [ "$kind" ] || { take "$option"; continue; }
          if [ "$kind$letters" = = ]; then
            [ $# -gt 0 ] || mistake "option requires an argument -- '$letter'"
            letters=$1
            shift
          fi
          take "$option" "$letters"
          break
        done ;;
      *) break ;;
    esac
  done
  used=$((used - $#))
}
