import pytest

from wfcli.completion.inputs import load_input
from wfcli.completion.options import CompletionOptions
from wfcli.completion.scene.scan import prepare_input
from wfcli.completion.scene.segmentation import segment_scan


@pytest.fixture(scope="session")
def segment():
    """Segments a scan without the model. The keywords are those of `load_input` and `CompletionOptions`."""

    def segment(scan, *, camera=None, mask=None, boxes=None, **keywords):
        options = CompletionOptions(has_mask=mask is not None, has_boxes=boxes is not None, **keywords)
        scan_input = load_input(scan, camera=camera, mask=mask, boxes=boxes)
        return segment_scan(prepare_input(scan_input, options), options)

    return segment
