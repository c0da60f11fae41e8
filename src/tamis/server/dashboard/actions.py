"""The buttons by which an operator acts. Each calls a route of the API."""

from xml.etree.ElementTree import Element

from tamis.server.dashboard.widgets import action, address
from tamis.server.hub import Hub
from tamis.server.records import Lineage

_MOST_MOVES = 6


def accept(agent: str, name: str, alert: str) -> Element:
    """Accept an alert as normal."""
    path = address({"alert": alert}, f"api/acceptances/{agent}")
    question = f"Accept this alert of {name} as normal? Readings like these will raise no more."
    return action("Accept as normal", "post", path, question, f"Asked {name} to accept the alert.")


def revoke(agent: str, name: str) -> Element:
    """Revoke a device's token."""
    question = f"Revoke {name}? It can then no longer report or upload. What it has uploaded stays."
    return action("Revoke", "delete", f"api/agents/{agent}", question, f"Revoked {name}.")


def exclusion(lineage: Lineage, name: str) -> Element:
    """Keep a lineage out of the merge, or let it in."""
    path, what = f"api/lineages/{lineage.id}/exclusion", f"the model of {name}"
    if lineage.kept_out:
        question = f"Merge {what} into the fleet's again?"
        return action("Let in again", "delete", path, question, f"Merging {what} again.")
    question = f"Keep {what} out of the fleet's until it is let in again?"
    return action("Keep out of the merge", "put", path, question, f"Keeping {what} out.")


def moves(hub: Hub, lineage: Lineage) -> list[Element]:
    """Move a job to each standby that can take it, or withdraw such an order."""
    path, report = f"api/lineages/{lineage.id}/move", hub.presence.report_of(lineage)
    peers = [peer for peer in hub.presence.peers(report) if report.portable and not peer.unfit]
    buttons = [
        action(
            f"Move to {peer.name}",
            "post",
            address({"to": peer.id}, path),
            f"Move the job {lineage.job} to {peer.name}?",
            f"Asked the job to move to {peer.name}.",
        )
        for peer in peers[:_MOST_MOVES]
    ]
    if lineage.move_to:
        question = f"Withdraw the order to move the job {lineage.job}?"
        buttons.append(action("Cancel the move", "delete", path, question, "Withdrew the order."))
    return buttons
