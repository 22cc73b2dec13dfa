# srun's command line, read as GNU's getopt_long would. Each option goes to `take`, in `srun_options.sh`.

# NAME, or NAME,LETTER. One that ends in = needs a value, and one that ends in ? may have one attached.
OPTIONS='
accel-bind= account,A= acctg-freq= bcast? bcast-exclude= begin,b= bb= bbf= cluster-constraint= chdir,D= cluster=
clusters,M= comment= compress? container= context= contiguous constraint,C= core-spec,S= cores-per-socket= cpu-bind=
cpu_bind= cpu-freq= cpus-per-gpu= cpus-per-task,c= deadline= debugger-test delay-boot= dependency,d= disable-status,X
distribution,m= epilog= error,e= exact exclude,x= exclusive? export= extra-node-info,B= gid= gpu-bind= gpu-freq= gpus,G=
gpus-per-node= gpus-per-socket= gpus-per-task= gres= gres-flags= help,h het-group= hint= hold,H immediate,I? input,i=
interactive jobid= job-name,J= kill-on-bad-exit,K? label,l licenses,L= mail-type= mail-user= threads,T= mcs-label= mem=
mem-bind= mem-per-cpu= mem-per-gpu= mincpus= mpi= msg-timeout= multi-prog network= nice? no-allocate,Z no-kill,k?
nodefile,F= nodelist,w= nodes,N= ntasks,n= ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket=
ntasks-per-tres= open-mode= output,o= overcommit,O overlap? oversubscribe,s pack-group= partition,p= power= prefer=
preserve-env,E priority= profile= prolog= propagate? pty qos,q= quiet,Q quit-on-interrupt reboot relative,r=
reservation= resv-ports? send-libs? signal= slurmd-debug= sockets-per-node= spread-job switches= task-epilog=
task-prolog= tasks-per-node= test-only thread-spec= threads-per-core= time,t= time-min= tmp= uid= unbuffered,u
use-min-nodes verbose,v version,V usage wait,W= wckey= whole x11? image= container-image='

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
