# Runs a command in the job's folder and with its variables, for `jobtracker exec` and `shell`.

load_node
host_of "$node"
umask "$job_umask"
enter_job_folder
get TERM
terminal=$value
add_job_variables
[ -z "$terminal" ] || put "TERM=$terminal"
exec_with_environment '' '' "$@"
