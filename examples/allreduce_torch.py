#!/usr/bin/env torchrun
"""Add up 1, 2, ... N over N PyTorch processes.

jobtracker run --image pytorch/pytorch --nodes 2 --launcher torch --procs-per-node 2 --script allreduce_torch.py
"""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
if dist.get_rank() == 0:
    print(f"the sum over {dist.get_world_size()} ranks is {total.item()}")
dist.destroy_process_group()
