"""The kernels that resizing and merging need: going over prototypes again, as if they were rows."""

from tamis.columns.encoding import Features
from tamis.core.buffer import Buffer
from tamis.jit import lean
from tamis.miners.classify import prototypes, rules, softmax
from tamis.miners.classify.prequential import ask_prototypes, ask_rules, take_row
from tamis.miners.classify.scaling import follow_scale
from tamis.miners.classify.softmax import f32
from tamis.miners.classify.state import (
    BY_RULES,
    UNASKED,
    Codes,
    poll_of,
    shares_of,
    state_of,
    widen,
)


@lean
def fold_in(buffer: Buffer, rows: Features, labels: Codes) -> None:
    """Take in prototypes that had no room. Each joins a neighbour, or is stored if they miss it."""
    state = state_of(buffer)
    for row in range(len(rows)):
        take_row(buffer, rows, row)
        ask_prototypes(buffer, widen(state["recent_slots"]), widen(state["prototypes"]))
        pair = prototypes.friend_and_foe(buffer, widen(labels[row]))
        if pair[0] >= 0 and pair[1] <= pair[3]:
            prototypes.confirm(buffer, pair, True)
        else:
            prototypes.store_row(buffer, widen(labels[row]))
        if state["prototypes"] == state["room"]:
            prototypes.integrate(buffer)
    poll_of(buffer)["depth"] = UNASKED


@lean
def rehearse(buffer: Buffer, rows: Features, labels: Codes, learns: bool) -> int:
    """Return how many rows the rules alone get wrong. If it `learns`, they learn each in turn."""
    wrong, shares = 0, shares_of(buffer)
    for row in range(len(rows)):
        take_row(buffer, rows, row)
        ask_prototypes(buffer, widen(state_of(buffer)["recent_slots"]), 0)
        ask_rules(buffer)
        beaten = False
        for other in range(state_of(buffer)["classes"]):
            beaten |= shares[BY_RULES, other] > shares[BY_RULES, labels[row]]
        wrong += beaten
        if learns:
            rules.learn(buffer, widen(labels[row]), f32(1), softmax.draw_boost(buffer))
    poll_of(buffer)["depth"] = UNASKED
    return wrong


@lean
def adopt_scale(buffer: Buffer) -> None:
    """Move to the running scale, however little it differs."""
    follow_scale(buffer, True)
    poll_of(buffer)["depth"] = UNASKED


@lean
def compact(buffer: Buffer) -> None:
    """Integrate the prototypes now."""
    prototypes.integrate(buffer)
    poll_of(buffer)["depth"] = UNASKED


@lean
def poll_first(buffer: Buffer, rows: Features) -> None:
    """Leave the prototypes that vote on the first row in `near`."""
    take_row(buffer, rows, 0)
    ask_prototypes(
        buffer, widen(state_of(buffer)["recent_slots"]), widen(state_of(buffer)["prototypes"])
    )
