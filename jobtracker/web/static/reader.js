// Who is reading, and what the server lets them do: the answer of /v1/status, kept up to date.
// It also has the server's `time_zone`, and by how many milliseconds the browser's clock is `ahead` of the server's.
export const reader = {};

export const now = () => Date.now() - reader.ahead;
export const maySee = (job) => reader.admin || job.user === reader.user;
export const mayChange = (job) => !reader.read_only && maySee(job);
