import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

import sweeps
from tests.sweeps.helpers import read_table_rows
from tests.sweeps.synthetic_data import build_sweep


@pytest.mark.usefixtures("without_ray")
def test_tensorboard_logger_writes_each_cells_curves_and_settings_once(synthetic_source, tmp_path):
    sweeps.grid(build_sweep(synthetic_source), tmp_path, view=sweeps.View())
    for _ in range(2):
        compute = sweeps.Compute(tensorboard=True)
        outcome = sweeps.grid(
            build_sweep(synthetic_source, seeds=2), tmp_path, compute, sweeps.View()
        )
    for result in outcome.results:
        (log_directory,) = tmp_path.glob(f"tensorboard/*{result['cell']}")
        reader = EventAccumulator(str(log_directory)).Reload()
        epochs = [
            row for row in read_table_rows(tmp_path, "epochs") if row["cell"] == result["cell"]
        ]
        for name in ("train_loss", "val_accuracy"):
            logged = {point.step: point.value for point in reader.Scalars(name)}
            assert len(reader.Scalars(name)) == 2
            assert logged == pytest.approx({row["epoch"]: row[name] for row in epochs})
        content = reader.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
        settings = metadata.parse_session_start_info_plugin_data(content).hparams
        assert settings["learning_rate"].number_value == 0.05
        assert settings["seed"].number_value == result["seed"]
