"""Doctor's warnings of settings that are valid, and yet unlikely to do what was meant."""

import pytest

from jobtracker.config.model import Config
from jobtracker.service.doctor.settings import examine_settings

STRICT = {"require_account": True, "only_known_accounts": True}


def home(path):
    return {"volume": {"home": {"mount": "/h", "source": {"hostPath": {"path": path}}}}}


def details(config):
    return [finding.detail for finding in examine_settings(Config.model_validate(config))]


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        (home("/homes/{username}"), "volume.home has {username}"),
        (home("/runs/{param.run}"), "volume.home has {param.run}"),
        ({"profile": {"p": {"env": {"RUN": "run-{param.run}"}}}}, "profile.p has {param.run}"),
        ({"defaults": {"metadata": {"annotations": {"owner": "{user}"}}}}, "defaults has {user}"),
        ({"access": STRICT}, "there are none"),
        ({"access": STRICT, "limits": {"account": {"a": {}}}, "defaults": {"account": "nope"}}, "'nope'"),
        ({"access": {"accounts": {"vision": ["*"], "Vision": ["*"]}}}, "differ only in case"),
        ({"access": {"admins": ["@no-such-group"]}}, "no group 'no-such-group'"),
        ({"limits": {"per_user": {"monthly_gpu_hours": 5}}}, "can overrun a budget"),
    ],
)
def test_a_likely_mistake_gets_one_warning(config, warning):
    (detail,) = details(config)
    assert warning in detail


def test_sound_settings_get_none():
    config = home("/homes/{user}/{uid}/{params.run}/${pvc.name}") | {
        "access": STRICT | {"admins": ["@root", "portal"]},
        "limits": {"max_time": "1d", "account": {"vision": {"monthly_gpu_hours": 5}}},
        "defaults": {"account": "Vision", "env": {"FORMAT": "{level} {record.time} ${user} {params.run}"}},
    }
    assert details(config) == []
