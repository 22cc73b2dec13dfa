from contextlib import closing

from jobtracker.config.model import Config
from jobtracker.domain.units import SECOND
from jobtracker.notify import delivery
from jobtracker.store.writer import Store
from tests.support.past import record


def test_the_pause_doubles_up_to_five_minutes_and_starts_again_after_a_success(lab, portal, monkeypatch):
    def deliver():
        deliverer.deliver(receiver, lambda: True)
        return deliverer.pause()

    now, pauses = 0, []
    monkeypatch.setattr(delivery, "uptime", lambda: now * SECOND)
    receiver = Config.model_validate({"notify": {"portal": {"url": portal.url}}}).notify["portal"]
    record(lab, {"notify": ("portal",)}, {"notify": ("portal",)})
    with closing(Store(lab.home)) as store:
        deliverer = delivery.Deliverer(store, "portal")
        portal.answer = lambda _: 503
        for _ in range(11):
            pauses.append(deliver())
            # Nothing is sent before the pause is over.
            assert deliver() == pauses[-1] and len(portal.calls) == len(pauses)
            now += pauses[-1]
        assert pauses == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
        portal.answer = lambda body: 200 if body["id"] == "1" else 503
        assert deliver() == 1
