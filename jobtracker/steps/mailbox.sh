# How nodes talk: through files in the *mailbox*, a private folder on the job's shared volume.
#
#   to.NODE/     that node's messages. Its keeper makes the folder, and so says that it is up.
#   steps/       a file for each step number that has been given out
#   step.N/      a step's streams, as numbered chunks
#
# On NFS a file is whole only once it is closed, and a new name may stay unseen until its folder is listed. So each file
# is written under a hidden name and then renamed, and whoever waits for one lists its folder.

# Numbers of one length sort as text.
FIRST_CHUNK=1000000000
# A sender waits while this many of its chunks, of up to 64 KiB, are unread.
MOST_CHUNKS=128

refresh() { for_each "$1" '*' true; }

# NODE NAME: posts the input.
post() { cat >"$mailbox/to.$1/.$2" && mv "$mailbox/to.$1/.$2" "$mailbox/to.$1/$2"; }

# FOLDER STREAM: passes on the input, and then an empty chunk. A stream's name is DESCRIPTOR_NODE, by where it is to
# come out. What cannot be sent goes to the output instead.
send() {
  chunk=$FIRST_CHUNK
  while true >"$1/.$2" && dd bs=65536 count=1 >"$1/.$2"; do
    [ -s "$1/.$2" ] || { mv "$1/.$2" "$1/$2.$chunk"; return; }
    mv "$1/.$2" "$1/$2.$chunk" || break
    chunk=$((chunk + 1))
    while [ -e "$1/$2.$((chunk - MOST_CHUNKS))" ]; do
      sleep 0.05
      refresh "$1"
    done
  done 2>/dev/null
  [ ! -d "$1" ] ||
    echo "srun: error: cannot write to $mailbox, so output is missing from the job's file. Is the volume full?"
  cat
  true 2>/dev/null >"$1/$2.$chunk"
}

take_chunk() {
  stream=${1##*/}
  stream=${stream%.*}
  # A listing can show a chunk and miss the one before it.
  eval "chunk=\${next_$stream:-$FIRST_CHUNK}"
  [ "${1##*.}" = "$chunk" ] || return 0
  if [ -s "$1" ]; then
    cat "$1" >&"${stream%_*}" || is_broken=1
  else
    streams=$((streams - 1))
  fi
  rm -f "$1"
  eval "next_$stream=$((chunk + 1))"
  idle=0
}

# FOLDER COUNT: writes out that many streams, to their ends. Fails if the folder goes, or nobody reads any more.
receive() {
  streams=$2 idle=0 is_broken=
  while [ "$streams" -gt 0 ]; do
    [ -d "$1" ] && [ -z "$is_broken" ] || return
    case $idle in 0) ;; ? | ??) sleep 0.03 ;; *) sleep 0.2 ;; esac
    idle=$((idle + 1))
    for_each "$1" '*_*.*' take_chunk
  done
}
