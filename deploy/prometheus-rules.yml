# Alert rules for tamis servers and agents. Add this file to Prometheus's rule_files.
groups:
  - name: tamis-server
    rules:
      - alert: TamisFleetAlert
        expr: tamis_fleet_agent_alerts > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} alerts are open in job {{ $labels.job_name }}"
          description: The dashboard names the devices and the columns to blame.
      - alert: TamisJobStranded
        expr: tamis_fleet_troubles{kind="stranded"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Job {{ $labels.job_name }} was sent to a device that does not report"
          description: Start that device's agent, or move the job to another standby.
      - alert: TamisDevicesInTrouble
        expr: tamis_fleet_troubles{kind=~"silent|refused|overloaded|rejecting|battery|left out"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} devices of job {{ $labels.job_name }}: {{ $labels.kind }}"
          description: The dashboard says which, since when, and what to do.
      - alert: TamisAccuracyFell
        expr: tamis_fleet_accuracy < max_over_time(tamis_fleet_accuracy[1d]) - 0.05
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The accuracy of {{ $labels.miner }} in job {{ $labels.job_name }} has fallen"
          description: It is five points below its best of the last day. Look for a broken sensor.
      - alert: TamisServerFailing
        expr: sum by (instance) (rate(tamis_request_seconds_count{status=~"5.."}[5m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The server {{ $labels.instance }} cannot use its store"
          description: Its disk may be full. Agents go on mining, and upload later.

  - name: tamis-agent
    rules:
      - alert: TamisAlert
        expr: tamis_open_alerts > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} alerts are open on {{ $labels.instance }}"
          description: The job's alerts output names the columns to blame.
      - alert: TamisAgentOverloaded
        expr: tamis_overloaded == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The spool of {{ $labels.instance }} is full"
          description: Give the job more cpu or an error bound, or let it offload.
      - alert: TamisAgentRejecting
        expr: >
          rate(tamis_rows_total{fate="rejected"}[10m])
          > ignoring (fate) 0.01 * rate(tamis_rows_total{fate="received"}[10m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} rejects over 1% of its rows"
          description: Its log names the line, the column and the cause.
      - alert: TamisAgentIdle
        expr: increase(tamis_rows_total{fate="received"}[1h]) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has had no row for an hour"
          description: Check its source.
