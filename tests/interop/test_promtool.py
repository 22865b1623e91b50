"""Prometheus's own checker reads the metrics."""

import os


def test_promtool_accepts_the_metrics(daemon, paths, processes):
    def check():
        text = daemon.ctl("metrics").stdout
        result = processes.run("promtool", "check", "metrics", input=text)
        assert result.stdout + result.stderr == ""
        return text

    check()
    for name in b"plain", b'a"\\\n\x1b[1m\xff\xc3\xa9':
        holder = paths.built("tests/system/holder")
        daemon.popen(holder, os.fsdecode(name), interactive=True).wait_for_output("\n")
    assert check().count("\nusnic_process_qps{") == 2
