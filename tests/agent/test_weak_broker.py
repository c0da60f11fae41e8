from tests.agent.rig import write_job


def test_a_broker_that_grants_only_qos_0_is_refused(start_broker, run, tmp_path):
    broker = start_broker("allow_anonymous true\nmax_qos 0")
    source, mine = {"mqtt": broker.url, "topic": "#"}, [{"task": "frequent", "item": "door"}]
    done = run("agent", write_job(tmp_path, source=source, mine=mine))
    assert done.status == 2
    assert "write qos = 0" in done.err
