#!/usr/bin/env -S mpirun python3
"""Add up 1, 2, ... N over N MPI processes. The image needs mpi4py, ssh and sshd.

jobtracker run --image YOUR_MPI_IMAGE --nodes 2 --launcher mpi --procs-per-node 2 --script allreduce_mpi.py
"""

from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(world.rank + 1)
hosts = set(world.allgather(MPI.Get_processor_name()))
if world.rank == 0:
    print(f"the sum over {world.size} ranks on {len(hosts)} hosts is {total}")
