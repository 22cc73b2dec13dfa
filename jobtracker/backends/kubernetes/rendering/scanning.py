"""What the scripts of `scripts.py` and `sampler.py` know of a container's processes."""

# Lists this container's other processes: those that the runtime started in $roots, the rest in $work, and those that
# are stopped in $still. They are known by the id of their root mount, which anyone may read, and which no change of
# group, session or user alters. Parents come first, or a script could see its child end and go on to its next step.
# The children of the process in $jobtracker_hook are left out.
SCAN = """\
scan(){ roots= work= still=; cd /proc; read m x <$$/mountinfo; for p in ? ?? ??? ???? [1-9]????*; do
read n x <$p/mountinfo && [ $n = $m -a $p != $$ -a $p -gt 0 ] && read -r s <$p/stat && s=${s##*) } &&
case $s in ?\\ 0\\ *) roots="$roots $p";; ?\\ $jobtracker_hook\\ *) ;;
T*) work="$work $p" still="$still $p";; *) work="$work $p";; esac; done; }
"""
# A job may send these to its own process group.
GROUP_SIGNALS = "HUP INT QUIT USR1 USR2 ALRM"
