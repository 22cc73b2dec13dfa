"""Every option of `sbatch` and `srun`. They are whole and in Slurm's order, so that an abbreviation means the same."""

# Each is NAME[,LETTER], with `=` if it needs a value and `?` if it may have one.
OF_SBATCH = """
account,A= acctg-freq= array,a= batch= begin,b= bb= bbf= cluster-constraint= chdir,D= cluster= clusters,M= comment=
container= context= contiguous constraint,C= core-spec,S= cores-per-socket= cpu-freq= cpus-per-gpu= cpus-per-task,c=
deadline= delay-boot= dependency,d= distribution,m= error,e= exclude,x= exclusive? export= export-file=
extra-node-info,B= get-user-env? gid= gpu-bind= gpu-freq= gpus,G= gpus-per-node= gpus-per-socket= gpus-per-task= gres=
gres-flags= help,h hint= hold,H ignore-pbs input,i= job-name,J= kill-on-invalid-dep= licenses,L= mail-type= mail-user=
mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus= network= nice? no-kill,k? no-requeue nodefile,F=
nodelist,w= nodes,N= ntasks,n= ntasks-per-core= ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= ntasks-per-tres=
open-mode= output,o= overcommit,O oversubscribe,s parsable partition,p= power= prefer= priority= profile= propagate?
qos,q= quiet,Q reboot requeue reservation= signal= sockets-per-node= spread-job switches= tasks-per-node= test-only
thread-spec= threads-per-core= time,t= time-min= tmp= uid= use-min-nodes verbose,v version,V usage wait,W
wait-all-nodes= wckey= wrap= workdir= image= container-image=
"""
OF_SRUN = """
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
use-min-nodes verbose,v version,V usage wait,W= wckey= whole x11? image= container-image=
"""
