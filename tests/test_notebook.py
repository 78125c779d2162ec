from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[1] / "examples" / "dump_to_plot.ipynb"


@pytest.mark.slow
def test_example_notebook_trains_and_plots_without_dagster(demo_settings, text_cache, tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    (parameters,) = (cell for cell in notebook.cells if cell.metadata.get("tags") == ["parameters"])
    tiny_settings = demo_settings.model_dump(include={"embedding", "sentiment", "towers", "ranker"})
    parameters.source += f"\ntext_models, cache = {tiny_settings!r}, {str(text_cache)!r}"
    check_source = (
        "import sys; print(len(results), 'dagster' in sys.modules, "
        "'bathrooms_gap' in recommender.model.ranker.feature_names)"
    )
    notebook.cells.append(nbformat.v4.new_code_cell(check_source))

    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    *_, plot_cell, check_cell = notebook.cells
    assert "image/png" in plot_cell.outputs[-1].data
    assert check_cell.outputs[0].text.split() == ["5", "False", "True"]
