"""Where an agent's rows come from. A feed is pulled, and its position is saved with the models."""

from tamis.agent.feeds.base import Feed
from tamis.agent.job import Job
from tamis.core.errors import InputError
from tamis.core.needs import Needs
from tamis.pipeline.settings import within


def feed_for(job: Job, needs: list[Needs], mentioned: set[str]) -> Feed:
    """Check a job's source and return it, not yet open. `mentioned` are the columns it names."""
    source = job.source
    with within("[source]"):
        if source.pivot and (source.follow or source.medium != "file"):
            raise InputError(
                "pivot sorts a whole file; for rows as they come, pivot in [[preprocess]]"
            )
        if source.medium == "generate":
            from tamis.agent.feeds.generated import GeneratedFeed

            return GeneratedFeed(source)
        if source.medium == "stdin":
            from tamis.agent.feeds.pipe import PipeFeed

            return PipeFeed(source)
        if source.medium == "file":
            from tamis.agent.feeds.files import file_feed

            return file_feed(job, needs)
        from tamis.agent.feeds.payloads import Payloads

        payloads = Payloads(source, needs, mentioned)
        if source.medium == "kafka":
            from tamis.agent.feeds.kafka import KafkaFeed
            from tamis.agent.feeds.kafka_group import GroupFeed

            return (GroupFeed if source.group else KafkaFeed)(job, payloads)
        from tamis.agent.feeds.mqtt import MqttFeed

        return MqttFeed(job, payloads)
