"""What is taken for a secret, and what is not."""

import pytest

from jobtracker.formats.masking import masked

# Put together here, so that no scanner takes this file for a leak.
HF, AWS, JWT = "hf_" + "aB3" * 11, "AKIA" + "ABCD2345" * 2, ".".join(["eyJ" + "abc123"] * 3)
PEM = "-----BEGIN RSA PRIVATE" + " KEY-----\nabc\n-----END RSA PRIVATE KEY-----"
HIDDEN = [
    *(
        ({name: "s3"}, {name: "***"})
        for name in (
            *("HF_TOKEN", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "DB_PASS", "MYSQL_PWD", "apiKey"),
            *("clientSecret", "OPENAI_KEY", "SECRET_KEY_BASE", "password", "GITHUB_PAT", "Authorization"),
        )
    ),
    ({"PIN_SECRET": 123456}, {"PIN_SECRET": "***"}),
    ({"name": "API_TOKEN", "value": "s3"}, {"name": "API_TOKEN", "value": "***"}),
    ({"A": HF, "B": AWS, "C": JWT, "D": f"x\n{PEM}\ny"}, {"A": "***", "B": "***", "C": "***", "D": "x\n***\ny"}),
    ("postgres://ann:p%40s@s@db:5432/x", "postgres://ann:***@db:5432/x"),
    ("redis://:s3@cache", "redis://:***@cache"),
    ("https://h/x?a=1&token=s3&b=2", "https://h/x?a=1&token=***&b=2"),
    ("https://hooks.slack.com/services/T0/B0/s3", "https://hooks.slack.com/services/***"),
    ("export TOKEN=s3; run --password 'a b' -v", "export TOKEN=***; run --password '***' -v"),
    ('curl -H "Authorization: Bearer s3s3s3s3" x', 'curl -H "Authorization: ***" x'),
    ("curl -u ann:s3 x", "curl -u ann:*** x"),
    ('{"api_key": "s3", "n": 1}', '{"api_key": "***", "n": 1}'),
    ("password: s3\nuser: ann", "password: ***\nuser: ann"),
    (["train", "--token", "s3", "--lr", "1"], ["train", "--token", "***", "--lr", "1"]),
    (["train", "--api-key=a b", "db.password=s3"], ["train", "--api-key=***", "db.password=***"]),
    (["curl", "-u", "ann:s3"], ["curl", "-u", "ann:***"]),
]
SHOWN = [
    {"TOKENIZERS_PARALLELISM": "false", "MAX_TOKENS": "512", "EOS_TOKEN": "</s>", "PWD": "/home/ann", "KEYS": "a,b"},
    {"TOKEN_FILE": "/run/token", "GOOGLE_APPLICATION_CREDENTIALS": "/etc/key.json", "USE_AUTH": "basic"},
    {"key": "nightly-7", "topologyKey": "zone", "secretName": "hub", "automountServiceAccountToken": False},
    {"secret_env": {"HF_TOKEN": "hub/token"}},
    {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}},
    ["train", "--tokenizer", "bert", "--max-tokens", "5", "--no-password", "file", "--password", "--verbose"],
    "login --token $HF_TOKEN && TOKEN=$(cat /run/token) run",
    "docker run -u 1000:1000 registry:5000/app@sha256:" + "ab12" * 16,
    "git checkout 3f2a9c1e5b7d4a608e1f2b3c4d5e6f7a8b9c0d1e; pip install sk-learn-something-quite-long",
    "ssh://git@host:22/repo and KeyError: 'loss'",
]


@pytest.mark.parametrize(("value", "shown"), HIDDEN)
def test_a_secret_is_known_by_its_name_or_its_shape(value, shown):
    assert masked(value) == shown


@pytest.mark.parametrize("value", SHOWN)
def test_ordinary_values_stay(value):
    assert masked(value) == value
