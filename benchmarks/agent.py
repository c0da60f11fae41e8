"""The agent's scenarios, with real processes and brokers on loopback."""

from benchmarks.agent_kills import file_kills, kafka_kills, mqtt_kills
from benchmarks.agent_pressure import memory_cut, overload
from benchmarks.agent_speed import mqtt_rate, quiet, stdin_rate, wear

PARTS = [
    file_kills, kafka_kills, mqtt_kills, overload, memory_cut, mqtt_rate, stdin_rate, quiet, wear,
]  # fmt: skip
