"""Sharing a topic's partitions with other agents, in a consumer group.

A member saves and commits before it gives a partition up, so the next starts where its model ends.
A group that is rebalancing may refuse that commit. The offsets are then left with a second group,
which has no members and so never rebalances, and the next member looks in both.
"""

import math
from contextlib import closing, suppress
from typing import Any

from tamis.agent.feeds.kafka import KafkaFeed, Key
from tamis.agent.log import log

_SPARE = ".handover"
_PATIENCE = 5
_MAY_REPEAT = "some rows may be counted twice"


class GroupFeed(KafkaFeed):
    """Reads the partitions that its group gives it."""

    shared = True
    _handing_over = False

    def subscribe(self) -> None:
        """Do nothing: a member that joined now would hold its group up while it compiles."""

    def saved(self) -> None:
        super().saved()
        if not (own := self._assigned & self._offsets.keys()):
            return
        last = self._handing_over or self.stopped
        try:
            if self.stopped:  # a commit has no timeout, and would hold the stop up for a session's
                self._committed(self._group, own)
            self._commit(self._consumer, [self._partition(*key) for key in own], wait=last)
        except self._kafka.KafkaException as error:
            if last:
                self._leave_with_spare(own, error.args[0])
            else:
                self._trouble(error.args[0])

    def close(self) -> None:
        self.checkpoint = None  # after an error nothing more is saved
        super().close()

    def _find_partitions(self) -> None:
        self._look_at = math.inf
        self._consumer.unsubscribe()
        self._consumer.subscribe(
            self._topics, on_assign=self._given, on_revoke=self._taken, on_lost=self._lost
        )

    def _given(self, consumer: Any, partitions: list[Any]) -> None:
        """Go on from the checkpoint, unless another member has come further."""
        keys, reached = _keys(partitions), {}
        try:
            if keys:
                reached = self._reached(keys)
                self._skip_old(keys - reached.keys())
        except (self._kafka.KafkaException, TypeError):  # None is its word for a timeout
            self._complaints.warn("cannot learn where the group has come to; joining it again")
            keys, reached, self._look_at = set(), {}, 0
        for key, offset in reached.items():
            if offset > self._offsets.get(key, -1):
                self._offsets[key], self._times[key] = offset, (0, self._times.get(key, (0, 0))[1])
        self.wants_checkpoint |= bool(self._assigned)  # the rebalance may have refused a commit
        self._assigned |= keys
        consumer.incremental_assign(list(map(self._start_of, _keys(partitions))))
        log.info("reading %d partitions of %s", len(self._assigned), self.name)

    def _taken(self, consumer: Any, partitions: list[Any]) -> None:
        if self.checkpoint and partitions:
            self._handing_over = self.wants_checkpoint = True
            self.checkpoint()
            self._handing_over = False
            if self.wants_checkpoint:
                log.warning("partitions were given up without a checkpoint; %s", _MAY_REPEAT)
        self._assigned -= _keys(partitions)

    def _lost(self, consumer: Any, partitions: list[Any]) -> None:
        if partitions:
            log.warning("the group took partitions before a commit; %s", _MAY_REPEAT)
        self._assigned -= _keys(partitions)

    def _trouble(self, error: Any) -> None:
        codes = self._kafka.KafkaError
        if error.code() not in (codes.REBALANCE_IN_PROGRESS, codes.ILLEGAL_GENERATION):
            super()._trouble(error)

    def _reached(self, keys: set[Key]) -> dict[Key, int]:
        """Return the offset that the group's members have mined up to, where there is one."""
        offsets = {key: found.offset for key, found in self._committed(self._group, keys).items()}
        # A login may be allowed only the one group, and then nothing was left with the other.
        with suppress(self._kafka.KafkaException):
            for key, left in self._committed(self._group + _SPARE, keys).items():
                if left.metadata == str(offsets[key]):
                    offsets[key] = max(offsets[key], left.offset)
        return {key: offset for key, offset in offsets.items() if offset >= 0}

    def _leave_with_spare(self, keys: set[Key], refusal: Any) -> None:
        """Each offset names the group's own, and so lapses once that moves on or is reset."""
        try:
            left = [
                self._kafka.TopicPartition(*key, self._offsets[key], str(found.offset))
                for key, found in self._committed(self._group, keys).items()
            ]
            with closing(self._new_consumer(self._group + _SPARE)) as spare:
                self._commit(spare, left, wait=True)
        except self._kafka.KafkaException as error:
            causes = f"{refusal.str()}; {self._group}{_SPARE}: {error.args[0].str()}"
            log.warning("the last commit failed (%s); %s", causes, _MAY_REPEAT)

    def _committed(self, group: str, keys: set[Key]) -> dict[Key, Any]:
        """Ask on a new connection, since a member's own is held for as long as it is joining."""
        asked = [self._kafka.TopicPartition(*key) for key in keys]
        with closing(self._new_consumer(group)) as visitor:
            found = self._checked(visitor.committed(asked, timeout=_PATIENCE))
        return {(each.topic, each.partition): each for each in found}

    def _commit(self, consumer: Any, partitions: list[Any], wait: bool) -> None:
        self._checked(consumer.commit(offsets=partitions, asynchronous=not wait) or [])

    def _checked(self, partitions: list[Any]) -> list[Any]:
        """Raise for a partition that failed, which the client does only if all of them do."""
        for each in partitions:
            if each.error:
                raise self._kafka.KafkaException(each.error)
        return partitions


def _keys(partitions: list[Any]) -> set[Key]:
    return {(each.topic, each.partition) for each in partitions}
