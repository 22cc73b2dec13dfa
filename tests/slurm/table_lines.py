"""The table's command lines, in the order in which they run. `table.py` has the jobs that they are about.

After changing one, record all again with `scripts/record-slurm`. Those about jobs that have ended come first, since
squeue and scontrol forget such a job after five minutes.
"""

_GROUPS = {
    "jobs that have just ended": r"""
        squeue -t all -j 1,2,3,4,5,6,7 -S i -o '%.10i %.9P %.12j %.10T %.3t'
        squeue -t pd,f -S i -o %i,%T
        squeue -j 2
        squeue '--format=%i|%T' --states=all --noheader --name fails
        squeue --noheader --format='%i %t' --job '3,2'
        scontrol show job 2 | grep -E 'JobState|ExitCode'
        scontrol hold 1
        scontrol update JobId=1 TimeLimit=5
        scancel 1
        scancel -v 1
        scancel -s USR1 1
    """,
    "Nextflow": r"""
        squeue --noheader -o '%i %t' -t all -u $USER | sort
        squeue --noheader -o '%i %t' -t all -p debug -u $USER
        squeue --noheader -o '%i %t' -t all --only-job-state | sort
        sbatch .command.run
        squeue -h -n 'nf-align_(1)' -o '%j %P %a %l %c %m'
        sbatch <.command.run
        scancel $(squeue -h -n 'nf-align_(1)' -o %i) && until_says '' 'squeue -h -n "nf-align_(1)"'
        asked '%K %l' --array 0-3 -o /dev/null .command.run
    """,
    "squeue": r"""
        squeue -S i
        squeue -l -S i
        squeue -r -j 7 -S i
        squeue --me -h -S -i -o %i
        squeue -p debug
        squeue -t R
        squeue -n held,waits -S i -o '%i|%j|%u|%a|%q|%l|%C|%D|%m|%r|%E'
        squeue -j 3 -O jobid:6,name:.25,timelimit,numcpus:4,comment
        squeue -j 7_2 -o '%i %F %K'
        squeue -j 3 -o '%Z %k %N %B'
        SQUEUE_FORMAT='%5i|%.5t' squeue -j 3
        squeue -j 99999
        squeue -j 99998,99999
        squeue -j abc
        squeue -t bogus
        squeue --bogus
    """,
    "sacct": r"""
        sacct -j 1,2,3
        sacct -X -j 4,5,7
        sacct -X -j 6 -o jobid,state
        sacct -P -j 6 -o JobID,State,ExitCode
        sacct -o JobID,State,NodeList --parsable2 -j 7 -j 3 -j 2
        sacct -X --noheader --format=jobid,state%20 --job '3,2,4'
        sacct --parsable2 -j 2
        sacct -X -p -j 2,3 -o jobname,timelimit,reqmem,reqcpus,nnodes,partition,account,user
        sacct -X -j 3 -o jobname%-25,account%2,submit,start,end
        sacct -n -X -j 3 -o jobname%-25,jobname%5
        sacct -X -P -j 3 -o reqtres,alloctres,comment,qos,cluster
        sacct -n -X -P -j 8 -o jobid,state
        sacct -b -j 1
        sacct -X -n -P --delimiter=, --name fails -o jobid,exitcode,workdir
        sacct -X -P -s F -S now-1hour -E now -o jobid
        sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State -S now-2days --endtime now --name done
        sacct -nu $USER -o Account%256 '|' tail -1
        sacct -j 99999
        sacct -j abc
        sacct -o Bogus
        sacct --bogus
    """,
    "sinfo": r"""
        sinfo -o %P
        sinfo -p main -n $NODE
        sinfo -p main -n $NODE -s
        sinfo -p main -n $NODE -l
        sinfo -p debug -o '%P %l'
        sinfo -N -h -n $NODE -o '%N %P %t %c' -S '#P'
        sinfo -p debug -o '%D %c %C %A %F %T'
        sinfo -p debug -O 'partition:.10|,cpus:3x,nodes:,statelong,allocmem'
        sinfo --format %P,%m --noconvert | sed 's/[0-9][0-9]*$/N/'
        sinfo -h -o 'x%3Py%.2c%%a%'
        sinfo -o '%q %R' -S +R
        sinfo -p debug -O bogus,cpus
        sinfo -t down -p main
        sinfo -t alloc -h -o %R
        sinfo -p nope
        sinfo -R
        sinfo -T
        sinfo -M oracle -o %R
        SINFO_FORMAT=%R SINFO_PARTITION=debug sinfo
        sinfo -l -o %P
        sinfo -M nope
        sinfo --no
        sinfo -V
    """,
    "sacctmgr": r"""
        sacctmgr -n -s list user $USER format=account%256
        sacctmgr show account lab
        sacctmgr -P show user $USER format=user,defaultaccount
        sacctmgr show assoc where user=$USER account=lab format=cluster,acc,user,qos%-8,part,share
        sacctmgr -p list assoc user=$USER format=account,maxjobs,grptres
        sacctmgr show qos
        sacctmgr -n -P show cluster format=cluster
        sacctmgr show user nope
        sacctmgr show assoc format=bogus
        sacctmgr show assoc bogus=1
        sacctmgr bogus
    """,
    "scontrol show": r"""
        scontrol show job 3
        scontrol -o show job 7_2 | grep -o '^JobId=.*JobName=array'
        scontrol sho jobid=5 | grep -E 'JobState|TimeLimit|Command|StdOut'
        scontrol show job 99999
        scontrol show job abc
        scontrol show partition debug | grep -vE 'MaxTime|TRES'
        scontrol show part nope
        scontrol show node $NODE | grep -oE '(CPUAlloc|CPUTot|AllocMem|State|Partitions|AllocTRES)=[^ ]*'
        scontrol show node nope
        scontrol show config | grep -E '^(MinJobAge|KillWait|ClusterName|SLURM_VERSION|JobRequeue|JobFileAppend) '
        scontrol show config | grep MaxArraySize
        scontrol show hostnames 'a[1-2]b[3-4],gpu[08-10],x,x'
        SLURM_JOB_NODELIST='c[9-10]' scontrol show hostname
        SLURM_NODELIST='c[9-10]' scontrol show hostnames
        scontrol show hostnames
        scontrol show hostlist c3,c1,c2,c2,a01,a02,b
        scontrol show hostlistsorted c10,c9,b,c1,c2
        scontrol show reservation
        scontrol show bogus
        scontrol write batch_script 4 -
        scontrol write batch_script 4 && cat slurm-4.sh
        scontrol bogus
    """,
    "sbatch": r"""
        sbatch -H -J spare hello.sh
        sbatch -H -J spare -M oracle hello.sh
        sbatch -H -J spare --parsable -M oracle hello.sh | cut -d';' -f2
        sbatch -Q -H -J spare hello.sh
        sbatch --wrap 'exit 3' --wait
        asked '%j|%P|%l|%c|%m' lines.sh
        asked '%j|%l' -J typed -t 2:30:00 lines.sh
        SBATCH_JOB_NAME=from-env SBATCH_TIMELIMIT=1-12 asked '%j|%l' lines.sh
        asked %j <hello.sh
        asked %j --wrap true
        asked '%l|%C|%m' -t0:30 -n2 -c3 --mem-per-cpu=100 hello.sh
        asked '%K|%k' --arr=1,3,5-7%2 --comment 'two words' hello.sh
        sbatch --bogus hello.sh
        sbatch --me=1G hello.sh
        sbatch -t
        sbatch bad-option.sh
        sbatch bad-time.sh
        sbatch missing.sh
        sbatch no-shebang.sh
        sbatch empty.sh
        sbatch dos.sh
        sbatch -p nope hello.sh
        sbatch -t abc hello.sh
        sbatch -c x hello.sh
        sbatch --mem=1.5G hello.sh
        sbatch --mem=1G --mem-per-cpu=1G hello.sh
        sbatch -C nope hello.sh
        sbatch -a 5-1 hello.sh
        sbatch -d bogus hello.sh
        sbatch --signal=BOGUS hello.sh
        sbatch --wrap true hello.sh
    """,
    "srun, inside a job": r"""
        inside hello.sh a 'b c'
        inside -n2 --wrap 'srun -l printenv SLURM_PROCID | sort'
        inside -n3 --wrap 'echo once; srun -n2 printenv SLURM_NTASKS'
        inside -n2 --wrap 'export X=set; cd /; srun sh -c "echo \$X \$PWD \$SLURM_STEP_ID"'
        inside -n2 --wrap 'echo in | srun -l cat | sort'
        inside --wrap 'srun sh -c "exit 3"'
        inside -n2 --wrap 'srun -o part-%t sh -c "echo \$SLURM_LOCALID"; tail part-0 part-1'
        inside --wrap 'srun -n9 true'
        inside --wrap 'srun --bogus true'
        inside -J named -c2 --mem=1G --wrap 'env | grep -E "^SLURM_(JOB_NAME|NTASKS|CPUS_|MEM_|NNODES)" | sort'
        inside --wrap 'scontrol show hostnames'
        FOO=1 inside --export=BAR=2 --wrap 'echo "$FOO,$BAR"'
    """,
    "scontrol, to change jobs": r"""
        scontrol hold 5 && squeue -h -j 5 -o '%T %r'
        scontrol release 5 && until_says Dependency 'squeue -h -j 5 -o %r'
        scontrol uhold name=waits && squeue -h -j 5 -o '%T %r'
        scontrol hold 3 && squeue -h -j 3 -o %T
        scontrol hold 99999
        scontrol -Q release 99999
        scontrol requeue 99999
        scontrol requeue 4
        scontrol update JobId=4 TimeLimit=15 && squeue -h -j 4 -o %l
        scontrol update job 3 timel-=1:30 && squeue -h -j 3 -o %l
        scontrol update JobId=4 Dependency=afterany:3 && scontrol release 4 && until_says Dependency 'squeue -hj4 -o%r'
        scontrol update JobId=3 Account=lab
        scontrol update JobId=4 TimeLimit=x
        scontrol update JobId=4 Bogus=1
        scontrol update JobId=4
        scontrol suspend 3
    """,
    "scancel": r"""
        scancel
        scancel abc
        scancel 99999
        scancel -v 99999
        scancel -s BOGUS 3
        scancel -s USR1 99999
        scancel -t bogus
        scancel -u no-such-user
        scancel --n
        scancel -n nope 3 && squeue -h -j 3 -o %T
        scancel 3 --signal CONT --clusters=all && squeue -h -j 3 -o %T
        echo n | scancel -i 4; squeue -h -j 4 -o %T
        scancel -v '7_[0-1]' 7_9 7_2,7_3 2>&1 | sort; squeue -h -j 7 -o %i
        SCANCEL_NAME=spare scancel && squeue -h -S i -o %i
        scancel -p debug && squeue -h -S i -o %i
        scancel --me -t PD && squeue -h -o %i
        scancel -u $USER && until_says '' 'squeue -h'
    """,
}
GROUPS = {name: [line.strip() for line in text.strip().splitlines()] for name, text in _GROUPS.items()}
LINES = [line for lines in GROUPS.values() for line in lines]
