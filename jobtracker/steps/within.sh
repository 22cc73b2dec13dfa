# Runs a command with the job's variables. It is for what a worker starts by other means than srun, such as by sshd.

use_image_programs
umask "$job_umask"
identify_worker
add_job_variables
exec_with_environment '' '' "$@"
