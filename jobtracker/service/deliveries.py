"""The requests about messages that receivers have not had."""

from jobtracker.domain.requests import deliveries as r
from jobtracker.domain.states import JobId
from jobtracker.notify.backlog import Backlog, settle_set_aside
from jobtracker.service.context import Service


class DeliveryService(Service, r.DeliveryRequests):
    def list_deliveries(self) -> r.Deliveries:
        receivers, db = self.context.config.notify, self.context.view.db
        if db is None:
            return {"deliveries": []}
        backlogs = (Backlog(db, name).undelivered(receiver.on) for name, receiver in receivers.items())
        return {"deliveries": [delivery for backlog in backlogs for delivery in backlog]}

    def resend_deliveries(self, body: r.Resend) -> r.Resent:
        self.context.require_admin("send deliveries again")
        return self._settle(body, resend=True)

    def drop_deliveries(self, body: r.Resend) -> r.Resent:
        self.context.require_admin("drop deliveries")
        return self._settle(body, resend=False)

    def _settle(self, body: r.Resend, *, resend: bool) -> r.Resent:
        jobs = [str(JobId.parse(job)) for job in body.get("jobs", ())]
        with self.context.transaction() as transaction:
            return {"count": settle_set_aside(transaction, body["receiver"], jobs, resend=resend)}
