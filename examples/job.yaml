# jobtracker submit -f job.yaml
name: countdown
image: busybox
time: 5m
retries: 1
labels: {project: demo}
env: {FROM: 3}
result: last-line
script: |
  for n in $(seq "$FROM" -1 1); do echo "$n"; sleep 1; done
  echo '{"status": "ok", "output_files": []}'
