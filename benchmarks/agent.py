"""The agent's scenarios, with real processes and brokers on loopback."""

from benchmarks.agent_alerts import pump
from benchmarks.agent_kills import kills
from benchmarks.agent_pressure import memory_cut, overload
from benchmarks.agent_speed import mqtt_rate, quiet, stdin_rate, wear

PARTS = [pump, kills, overload, memory_cut, mqtt_rate, stdin_rate, quiet, wear]
