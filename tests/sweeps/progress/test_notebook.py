"""The example notebook and what users do after it, in a real Jupyter kernel."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

pytestmark = pytest.mark.ray

EXAMPLE = Path(__file__).parents[3] / "docs/examples/notebook.ipynb"
EXTRA_CELLS = {
    "interrupted": """
import os, signal

class Interrupting(sweeps.View):
    def on_event(self, event):
        if type(event).__name__ == "Epoch":
            os.kill(os.getpid(), signal.SIGINT)  # as the kernel's stop button does

recipe = {"image_size": 32, "epochs": 4}
longer = sweeps.load_sweep(datasets=[photos], models=["custom-lite"], recipe=recipe)
sweeps.grid(longer, outcome.run, view=Interrupting())
""",
    "after the interrupt": """
import psutil

alive = [p.name() for p in psutil.Process().children(True) if p.status() != "zombie"]
print(sweeps.status(outcome.run).driver, [name for name in alive if "ray" in name])
""",
    "beside the user's Ray": """
import ray
from sweeps.execution.ray_session import start_embedded_ray
from sweeps.planning.machines import detect_local_machine

with start_embedded_ray(detect_local_machine()):  # a loopback-only substitute for ray.init()
    reference = ray.put("still there")
    again = sweeps.grid(longer, outcome.run, view=sweeps.View())
    print([row["status"] for row in again.results], ray.get(reference))
""",
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    notebook = nbformat.read(EXAMPLE, 4)
    for name, code in EXTRA_CELLS.items():
        tags = ["raises-exception"] if name == "interrupted" else []
        notebook.cells.append(
            nbformat.v4.new_code_cell(code, metadata={"name": name, "tags": tags})
        )
    directory = tmp_path_factory.mktemp("notebook")
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": directory}}).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return {cell.metadata.get("name", number): cell.outputs for number, cell in enumerate(cells)}


def test_notebook_shows_progress_and_results_as_tables_and_a_figure(outputs):
    progress, *_, outcome = (output.data for output in outputs[0] if "data" in output)
    assert "2 done" in progress["text/html"]
    assert "<td>resnet18:frozen</td>" in outcome["text/html"]
    assert "image/png" in outputs[4][-1].data
    for number in range(4):
        displayed = outputs[number][-1].data
        assert ("text/html" in displayed, len(displayed["text/plain"]) < 400) == (True, True)


def test_notebook_interrupt_stops_ray_and_releases_the_lease(outputs):
    assert outputs["interrupted"][-1].ename == "KeyboardInterrupt"
    assert outputs["after the interrupt"][-1].text == "None []\n"


def test_grid_uses_the_users_ray_and_leaves_it_running(outputs):
    assert "['done'] still there" in "".join(
        o.get("text", "") for o in outputs["beside the user's Ray"]
    )
