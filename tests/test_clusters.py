"""Both trainers as two processes on loopback, with two simulated devices each, beside one device."""

import dataclasses
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time

import jax
import jax.flatten_util
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import hiwl_jax
from capacity_jax import SmallResNet, load_data, load_model
from capacity_jax.models.training import train_classifier
from capacity_jax.settings import TrainingSettings
from hiwl_jax.training import PRESETS, open_source, train
from hiwl_jax.training.data import Source, load_batch
from watermark_common.training import checkpoints

pytestmark = pytest.mark.usefixtures("quick_compiling")
NETWORK, CONFIG = PRESETS["smoke"]


def start_two_hosts(launcher, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        cluster = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-m", f"experiments.{launcher}", *arguments, *cluster]
    return [subprocess.Popen([*command, f"--process_id={index}"], env=environment) for index in range(2)]


def statuses(hosts):
    try:
        return [host.wait(240) for host in hosts]
    finally:
        for host in hosts:
            host.kill()


def read_log(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_a_host_reads_only_its_share_and_the_picture_before_it(photo_folder):
    whole, read = open_source(str(photo_folder)), []
    config, counted = (
        dataclasses.replace(CONFIG, batch_size=8),
        Source(8, lambda index: read.append(index) or whole.read(index)),
    )
    share, everything = (
        load_batch(counted, NETWORK, config, 3, slice(0, 2))[0],
        load_batch(whole, NETWORK, config, 3)[0],
    )
    assert len(read) == 3
    assert (share[[7, 0, 1]] == everything[[7, 0, 1]]).all()


def test_hiwl_on_four_devices_makes_the_updates_of_one(photo_folder, tmp_path):
    arguments = "--preset=smoke", f"--data={photo_folder}", f"--output={tmp_path}/four", f"--export={tmp_path}/export"
    hosts = start_two_hosts("hiwl_train", *arguments)
    assert statuses(hosts) == [0, 0]
    alone = train(NETWORK, CONFIG, open_source(str(photo_folder)), tmp_path / "one")
    for four, one in zip(read_log(tmp_path / "four"), read_log(tmp_path / "one"), strict=True):
        assert four | {"seconds": 0} == pytest.approx(one | {"seconds": 0}, rel=1e-3, abs=1e-6)
    for folder in ("four", "export"):
        restored, expected = (
            jax.flatten_util.ravel_pytree(each.params)[0] for each in (hiwl_jax.load(tmp_path / folder), alone)
        )
        assert np.quantile(np.abs(restored - expected), 0.99) < 1e-4

    (events,), logged, at = (tmp_path / "four/tensorboard").iterdir(), {}, 0
    while at < len(records := events.read_bytes()):
        (size,) = struct.unpack_from("<Q", records, at)
        event, at = Event.FromString(records[at + 12 : at + 12 + size]), at + size + 16
        logged |= {(event.step, value.tag): value.simple_value for value in event.summary.value}
    assert logged[6, "loss"] == pytest.approx(read_log(tmp_path / "four")[-1]["loss"])


def test_a_classifier_that_one_hosts_sigterm_stops_resumes_on_one_device(tmp_path):
    rng = np.random.default_rng(0)
    np.savez(
        data := tmp_path / "data.npz",
        inputs=rng.integers(256, size=(48, 8, 8, 3), dtype=np.uint8),
        labels=np.arange(48) % 3,
    )
    settings, folder = TrainingSettings(epochs=12, batch_size=16, learning_rate=1e-4), tmp_path / "four"
    flags = [f"--{name}={value}" for name, value in dataclasses.asdict(settings).items()]
    hosts = start_two_hosts("capacity_train", f"--data={data}", f"--test_data={data}", f"--output={folder}", *flags)
    while not (folder / "3").exists() and hosts[1].poll() is None:
        time.sleep(0.02)
    hosts[1].send_signal(signal.SIGTERM)
    assert statuses(hosts) == [143, 143]
    assert 3 < checkpoints.latest_step(folder) < 36

    resumed, unbroken = (train_classifier(SmallResNet(3), load_data(data), settings, each) for each in (folder, None))
    inputs = load_data(data).inputs
    np.testing.assert_allclose(resumed.logits(inputs), unbroken.logits(inputs), atol=0.02)
    assert load_model(folder).fingerprint() == resumed.fingerprint()


def test_hiwl_saves_on_sigterm_and_ends_where_an_unbroken_run_does(photo_folder, tmp_path):
    source, config, reads = open_source(str(photo_folder)), CONFIG, iter(range(10**6))

    def read(index):
        if next(reads) == 0:
            os.kill(os.getpid(), signal.SIGTERM)
        return source.read(index)

    with pytest.raises(SystemExit, match="143"):
        train(NETWORK, config, Source(source.count, read), tmp_path / "stopped")
    assert checkpoints.latest_step(tmp_path / "stopped") < config.steps
    resumed, unbroken = (train(NETWORK, config, source, tmp_path / name) for name in ("stopped", "unbroken"))
    jax.tree.map(np.testing.assert_array_equal, resumed.params, unbroken.params)
