// Which of a job's logs is shown: an attempt, a rank in it, a container of that, and one of the container's runs.

export const LEVELS = ["attempt", "rank", "container", "run"];

const joined = (...parts) => parts.filter(Boolean).join(" · ");
const lastRunOf = (pod, name) => pod.containers.findLast((run) => run.name === name);

function fate(pod, run) {
  if (!run) return pod.state === "ended" ? "never started" : "waiting";
  if (run.exit_code === null) return pod.state === "ended" ? "no exit code" : "running";
  return `exit ${run.exit_code}${run.out_of_memory ? ", out of memory" : ""}`;
}

// Each of these gives a level's `options`, and the `usual` one.
function attempts(job) {
  const options = job.attempts.map((attempt) => {
    return { value: attempt.attempt, label: joined(`Attempt ${attempt.attempt}`, attempt.reason ?? attempt.state.toLowerCase()), attempt };
  });
  return { options, usual: options.findLast(({ attempt }) => attempt.pods.some((pod) => pod.containers.length)) ?? options.at(-1) };
}

// A rank has several pods if one was replaced.
function ranks({ attempt }) {
  const byRank = new Map(), began = (pod) => pod.containers[0]?.started_at ?? (pod.state === "ended" ? "" : "later");
  for (const pod of attempt.pods) byRank.set(pod.rank, [...(byRank.get(pod.rank) ?? []), pod]);
  const options = [...byRank].sort(([one], [other]) => one - other).map(([rank, pods]) => {
    pods.sort((one, other) => began(one).localeCompare(began(other)));
    const culprit = attempt.state !== "SUCCEEDED" && pods.find((pod) => pod.name === attempt.deciding_pod);
    const pod = culprit || pods.at(-1), blamed = culprit && attempt.deciding_container;
    const run = lastRunOf(pod, blamed || pod.main_container) ?? pod.containers.at(-1);
    const label = joined(`Rank ${rank}`, pod.role !== "main" && pod.role, fate(pod, run), culprit && "failed first");
    return { value: rank, label, pods, culprit, container: run?.name };
  });
  return { options, usual: options.find(({ culprit }) => culprit) ?? options.find(({ pods }) => pods.some((pod) => pod.chief)) };
}

function containers({ pods, culprit, container }) {
  const all = pods.flatMap((pod) => pod.containers.map((run) => ({ pod, run })));
  // The tracker's own are of interest only if they fail.
  const names = new Set(all.filter(({ run }) => !run.name.startsWith("jobtracker-") || run.exit_code).map(({ run }) => run.name));
  const options = [...names].map((name) => {
    const runs = all.filter(({ run }) => run.name === name), { pod, run } = runs.at(-1);
    return { value: name, label: joined(run.init ? `${name} (init)` : name, fate(pod, run)), runs, culprit };
  });
  return { options, usual: options.find(({ value }) => value === container) ?? options.at(-1) };
}

function runs({ runs, culprit }) {
  const options = runs.map(({ pod, run }, index) => {
    return { value: index + 1, label: joined(`Run ${index + 1} of ${runs.length}`, fate(pod, run)), pod, run };
  });
  return { options, usual: options.findLast(({ pod }) => pod === culprit) ?? options.at(-1) };
}

// `wanted` has a text for some of the levels. The `query` names the log to the server, and is null if there is none.
export function chooseLog(job, wanted) {
  const levels = {}, missing = [];
  let picked = job;
  for (const [name, offer] of Object.entries({ attempt: attempts, rank: ranks, container: containers, run: runs })) {
    const { options, usual } = offer(picked);
    const asked = options.find(({ value }) => String(value) === wanted[name]);
    if (!(picked = asked ?? usual)) return { levels, missing, query: null };
    if (name in wanted && !asked) missing.push(`${name} ${wanted[name]}`);
    levels[name] = { options, picked };
  }
  const query = { attempt: levels.attempt.picked.value, pod: picked.pod.name, container: picked.run.name, run: picked.run.run };
  const isRunning = picked.pod.state !== "ended" && picked.run.exit_code === null && !levels.attempt.picked.attempt.ended_at;
  return { levels, missing, query, isRunning };
}

// What is picked at these levels, wherever there was a choice.
export function picksOf({ levels }, names = LEVELS) {
  const open = names.filter((name) => levels[name]?.options.length > 1);
  return Object.fromEntries(open.map((name) => [name, String(levels[name].picked.value)]));
}
