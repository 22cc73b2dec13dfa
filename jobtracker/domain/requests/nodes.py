"""Requests about nodes, and the scans that check them."""

from typing import Annotated, NotRequired, Protocol, Required, TypedDict

from jobtracker.domain.requests import Schema, ShortText, ShortTexts, Switch, Time, route

PASS, FAIL, SKIPPED, UNCHECKED = "pass", "fail", "skipped", "unchecked"


class NodeUsage(TypedDict):
    node: str
    ready: bool
    cordoned: bool
    avoided: bool
    gpus: int
    gpus_allocated: int


class NodeList(TypedDict):
    nodes: list[NodeUsage] | None


class AvoidedNode(TypedDict):
    node: str
    check: str
    job: str
    failed_at: Time


class AvoidedNodes(TypedDict):
    nodes: list[AvoidedNode]


class Nodes(TypedDict):
    nodes: ShortTexts


class NewScan(TypedDict, total=False):
    check: Required[ShortText]
    machine_type: ShortText | None
    nodes: ShortTexts
    selector: ShortText | None
    timeout: ShortText | None
    skip_busy: Switch
    dry_run: Switch


class NodeResult(TypedDict):
    """`suspect` marks a node that failed in a pair, and could not be tried with a good node."""

    node: str
    result: Annotated[str, Schema(json_schema_extra={"enum": [PASS, FAIL, SKIPPED, UNCHECKED]})]
    job: str | None
    message: str | None
    suspect: NotRequired[bool]


class ScanPlan(TypedDict):
    """`first_jobs` has the nodes of each job that starts at once. A dry run has no `id`."""

    id: str | None
    nodes: list[str]
    first_jobs: list[list[str]]
    left_out: list[NodeResult]
    notes: NotRequired[list[str]]


class ScanStatus(TypedDict):
    id: str
    check: str
    jobs: int
    jobs_ended: int
    results: list[NodeResult] | None


class NodeRequests(Protocol):
    @route("GET /v1/nodes")
    def list_nodes(self) -> NodeList:
        """Each node's GPUs and their use; null if the daemon may not list nodes."""

    @route("GET /v1/nodes/avoided")
    def list_avoided_nodes(self) -> AvoidedNodes:
        """The nodes whose latest check failed."""

    @route("POST /v1/nodes/clear")
    def clear_nodes(self, body: Nodes) -> None:
        """Let jobs run on these nodes again. For admins."""

    @route("POST /v1/scans")
    def start_scan(self, body: NewScan) -> ScanPlan:
        """Start a check of nodes. For admins, as are the other routes of scans."""

    @route("GET /v1/scans/{number}")
    def show_scan(self, number: int) -> ScanStatus:
        """A scan's progress, and once it has ended its results."""

    @route("POST /v1/scans/{number}/cancel")
    def cancel_scan(self, number: int) -> None:
        """Cancel a scan's jobs, and start no more."""

    @route("POST /v1/scans/{number}/label-nodes")
    def label_nodes(self, number: int) -> None:
        """Write a scan's results on the nodes as labels."""
