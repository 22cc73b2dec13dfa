"""The scripts by which a job gets the terminal, or the piped input, of the `run` that submitted it.

Each is given the attempt's scratch folder as $1.

- An interactive job only waits. Its command is run by a session, which leaves its exit code for the job to exit with.
- Input goes through a named pipe, which a *holder* process keeps open. Only ending the holder ends the input, so a
  connection that breaks never passes for the end.
"""

PIPE, HOLDER = "input", "holder"

AWAIT_TERMINAL = """\
PATH=/usr/bin:/bin:$PATH; cd "$1"; n=600
until [ -s session ]; do [ $((n-=1)) -ge 0 ] || { echo "no terminal came within a minute"; exit 1; }; sleep 0.1; done
read pid <session; while [ ! -s exit ] && kill -0 $pid 2>/dev/null; do sleep 0.2; done
sleep 0.2; code=; [ -s exit ] && read code <exit; exit ${code:-129}
"""
# The command follows the folder.
RUN_ON_TERMINAL = """\
(set -C; echo $$ >"$1/session") 2>/dev/null || { echo "The job has had its terminal."; exit 1; }
trap : INT QUIT; (shift; exec "$@"); code=$?; echo $code >"$1/exit"; exit $code
"""
# It prints how many bytes it has passed on.
PASS_INPUT = f"""\
PATH=/usr/bin:/bin:$PATH; cd "$1"; n=100
until [ -s {HOLDER} ]; do [ $((n-=1)) -ge 0 ] || exit 126; sleep 0.1; done
read pid <{HOLDER}; kill -0 $pid && tee {PIPE} | wc -c
"""
# The exit code of that script where the job has no pipe.
NO_PIPE = 126
END_INPUT = f"""read pid <"$1/{HOLDER}" && kill $pid"""
